/**
 * Loaded before a file of the conformance suite, to put its sandboxes on a server. It plays the operator too: what only
 * an operator may say of a test's policy becomes the ceiling, and the client asks for the rest.
 */
import { readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { beforeEach } from "vitest";
import { parse } from "yaml";
import { markLast } from "../../../src/sandbox/runs/runs.ts";
import { askSchema } from "../../../src/server/ceiling/index.ts";
import { resolveConfig } from "../../../src/server/config.ts";
import { startServer } from "../../../src/server/index.ts";
import { directory, Sandbox, TIERS, target } from "../../conformance/harness.ts";

/** Each test that is left out, by words of its name, under the reason. docs/api.md lists these differences. */
const LEFT_OUT = {
  "a client names no home, port, tenant or program of the host's, and routes.test.ts checks the refusal": [
    "a named home persists",
    "links left in a persistent home",
    "once its port is published",
    "pauses, resumes, saves, forks and restores",
    "a program outside the system's directories",
    "a mount over the sandbox's own",
    "a service verifies a run's identity",
    "a snapshot is its tenant's alone",
    "each has its own uids",
    "a script that the policy has the host run",
    "a bound secret that the host's shell",
  ],
  "the ceiling decides the default profile and which images there are": [
    "the default is gVisor",
    "a tier below the floor",
    "an image on a tier that takes none",
    "over that image alone",
    "root and a build need an image",
    "multi-tenant is refused where",
  ],
  "it changes the machine or the build of the command, which here is only the client": [
    "it says how to install it",
    "a runsc in the workspace",
    "a state directory on an overlay",
    "user namespaces that are used up",
    "behind a company proxy",
    "go on under another build",
    "a full disk fails the snapshot",
    "the next start deletes it",
  ],
  "it stops or kills the command as the supervisor, which here is the server": [
    "a supervisor's SIGKILL",
    "after the supervisor is killed",
    "a command does not wait for a provider that stalls",
    "after a SIGKILL, the next command",
    "a supervisor that is stopped",
    "while the supervisor is stopped",
  ],
  "a repository outside the workspace is not sent": [
    "a worktree",
    "a submodule",
    "a separate git",
    "a subdirectory",
    "with alternates",
  ],
  "the server never hears of a hidden file": ["a decoy, a hidden file", "ordinary tools raise no alarm"],
  "a server does not report the steps of a start": ["shows its progress"],
  "the example starts a sandbox of its own": ["the injected agent", "in the example, one DROP TABLE"],
};

const KEY = "made-up-key-of-the-conformance-suite";
const configFor = (ceiling, base?) => {
  const images = ceiling.image ? [ceiling.image] : [];
  return resolveConfig({ listen: { port: 0 }, drain: "1ms", tenants: { default: { ceiling, images } } }, base);
};
const server = await startServer(configFor({ profile: "trusted" }), { apiKey: KEY });
Object.assign(process.env, { COFFERDAM_SERVER: server.url, COFFERDAM_API_KEY: KEY });
if (!process.env.COFFERDAM_TEST_TIERS) TIERS.splice(0, TIERS.length, "container");

// A hosted run is never the account's `last`, by which tests look into a run's directory.
const create = server.fleet.create.bind(server.fleet);
server.fleet.create = async (...request) => {
  const entered = await create(...request);
  markLast(entered.box.id);
  return entered;
};

function offer(ceiling, base?) {
  server.config.tenants = configFor(ceiling, base).tenants;
}

const only = (value, { shape }) => value && Object.fromEntries(Object.entries(value).filter(([key]) => key in shape));

function split(policy, base?) {
  const { workspace, agent, task, env, isolation, limits, profile, ...ceiling } = policy;
  const { egress = {}, credentials } = policy;
  offer(
    {
      ...ceiling,
      profile: "trusted",
      egress: { ...egress, ask: [], allow: [...(egress.allow ?? []), ...(egress.ask ?? [])] },
    },
    base,
  );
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
target.isServer = true;

function splitRun(args, cwd) {
  const flags = args.slice(0, args.includes("--") ? args.indexOf("--") : undefined);
  const valuesOf = (flag) => flags.filter((_, index) => flags[index - 1] === flag);
  const [file] = valuesOf("--policy").map((name) => resolve(cwd, name));
  const policy = { image: valuesOf("--image")[0], ...(file && parse(readFileSync(file, "utf8"))) };
  const { credentials = [], ...asked } = split(policy, file && dirname(file));
  valuesOf("--allow").forEach(widen);
  if (!file || readFileSync(file).length === 0) return args;
  const own = join(directory({ "policy.json": JSON.stringify(asked) }), "policy.json");
  const rest = args.with(flags.indexOf("--policy") + 1, own).slice(1);
  return ["run", ...credentials.flatMap((name) => ["--credential", name]), ...rest];
}

target.command = (args, options = {}) => {
  if (args[0] === "allow") widen(args[2]);
  // That is the operator's, on the server's machine.
  if (args[0] === "revoke") return { args, options: { ...options, env: { ...options.env, COFFERDAM_SERVER: "" } } };
  try {
    return { args: args[0] === "run" ? splitRun(args, options.cwd ?? "/") : args, options };
  } catch {
    // The policy has a fault, which the command is to report.
    return { args, options };
  }
};

beforeEach(({ task, skip }) => {
  for (const [reason, names] of Object.entries(LEFT_OUT)) {
    skip(
      names.some((words) => task.fullTestName.includes(words)),
      reason,
    );
  }
});
