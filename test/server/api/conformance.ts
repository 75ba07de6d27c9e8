/**
 * Loaded before a file of the conformance suite, to put its sandboxes on a server. It plays the operator too: what only
 * an operator may say of a test's policy becomes the ceiling, and the client asks for the rest.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { beforeEach } from "vitest";
import { askSchema } from "../../../src/server/ceiling/index.ts";
import { resolveConfig } from "../../../src/server/config.ts";
import { startServer } from "../../../src/server/index.ts";
import { directory, Sandbox, TIERS, target } from "../../conformance/harness.ts";

/** Each test that is left out, by words of its name, under the reason. docs/api.md lists these differences. */
const LEFT_OUT = {};

const KEY = "made-up-key-of-the-conformance-suite";
const configFor = (ceiling, base?) => {
  const images = ceiling.image ? [ceiling.image] : [];
  return resolveConfig({ listen: { port: 0 }, drain: "1ms", tenants: { default: { ceiling, images } } }, base);
};
const server = await startServer(configFor({ profile: "trusted" }), { apiKey: KEY });
Object.assign(process.env, { COFFERDAM_SERVER: server.url, COFFERDAM_API_KEY: KEY });
if (!process.env.COFFERDAM_TEST_TIERS) TIERS.splice(0, TIERS.length, "container");

function offer(ceiling, base?) {
  server.config.tenants = configFor(ceiling, base).tenants;
}

const only = (value, { shape }) => value && Object.fromEntries(Object.entries(value).filter(([key]) => key in shape));

function split(policy, base?) {
  const { workspace, agent, task, env, isolation, limits, profile, ...ceiling } = policy;
  const { egress = {}, credentials } = policy;
  offer({ ...ceiling, profile: "trusted", egress: { ...egress, ask: [], allow: [...(egress.allow ?? []), ...(egress.ask ?? [])] } }, base);
  const asked = { ...only(policy, askSchema), credentials: credentials && Object.keys(credentials) };
  for (const key of ["egress", "authorization", "tripwires", "approvals"]) {
    asked[key] = only(policy[key], askSchema.shape[key].def.innerType);
  }
  // The ceiling's hold anyway.
  return { ...asked, authorization: undefined, tripwires: undefined };
}

function widen(rule) {
  const { input, base } = server.config.tenants.get("default").ceiling;
  try {
    offer({ ...input, egress: { ...input.egress, allow: [...(input.egress?.allow ?? []), rule] } }, base);
  } catch {
    // It is no rule, which the server is to say.
  }
}

const { allow } = Sandbox.prototype;
Sandbox.prototype.allow = function (rule) {
  widen(rule);
  return allow.call(this, rule);
};

target.policy = (policy) => ({ ...split(policy), server: server.url });
target.close = () => server.close();
target.command = (args, { cwd = "/" } = {}) => {
  if (args[0] === "allow") widen(args[2]);
  if (args[0] !== "run") return args;
  const flags = args.slice(1, args.includes("--") ? args.indexOf("--") : undefined);
  const valuesOf = (flag) => flags.filter((_, index) => flags[index - 1] === flag);
  const [file] = valuesOf("--policy").filter((name) => name.endsWith(".json")).map((name) => resolve(cwd, name));
  const [image] = valuesOf("--image");
  const { credentials = [], ...asked } = split({ image, ...(file && JSON.parse(readFileSync(file, "utf8"))) }, file && dirname(file));
  valuesOf("--allow").forEach(widen);
  if (!file) return args;
  const own = join(directory(), "policy.json");
  writeFileSync(own, JSON.stringify(asked));
  const rest = args.slice(1).with(flags.indexOf("--policy") + 1, own);
  return ["run", ...credentials.flatMap((name) => ["--credential", name]), ...rest];
};

beforeEach(({ task, skip }) => {
  for (const [reason, names] of Object.entries(LEFT_OUT)) {
    skip(
      names.some((words) => task.fullTestName.includes(words)),
      reason,
    );
  }
});
