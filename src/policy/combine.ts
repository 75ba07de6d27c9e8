/** Lays the sources of a policy over one another, and holds the result to its profile. */
import { totalmem } from "node:os";
import { CofferdamError } from "../errors.ts";
import { approvalsSchema, webhookDenials } from "./approvals.ts";
import { withPresetHosts } from "./authorization/index.ts";
import { absoluteCredentials, credentialsSchema } from "./credentials/index.ts";
import { domainsSchema, joinedDomains } from "./domains.ts";
import { type EgressRule, egressSchema, formatRule } from "./egress/index.ts";
import { expandPath, type Layer, revealedBelow } from "./layer.ts";
import { logSchema } from "./log.ts";
import { checkMcpTunnel, mcpSchema } from "./mcp.ts";
import { PRESETS } from "./presets.ts";
import { type KeyPath, type Locator, type Problem, parseWith, policyError } from "./problems.ts";
import { PROFILE_NAMES, PROFILES } from "./profiles.ts";
import { tripwiresSchema, withModelHosts } from "./tripwires.ts";
import type { Policy } from "./types.ts";

const MIB = 1024 ** 2;

function halfOfMemory(): number {
  // In a container, the machine is what its cgroup allows.
  return Math.floor(Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2 / MIB) * MIB;
}

/** The last layer to set a key is the one to blame for it. What none of them set came with the preset. */
export function locateIn(layers: Layer[]): Locator {
  const find = (path: KeyPath) =>
    layers.findLast(({ input }) => path.reduce<unknown>((value, key) => Object(value)[key], input) !== undefined);
  return (path) => find(path)?.locate(path) ?? find(["preset"])?.locate(["preset"]) ?? "policy";
}

/** Keeps one of each repeated entry, and refuses two different ones that want the same place. */
function gather<Entry>(
  layers: Layer[],
  key: "mounts" | "publish",
  entries: (layer: Layer) => Entry[],
  placeOf: (entry: Entry) => string,
): Entry[] {
  const byPlace = new Map<string, Entry>();
  for (const layer of layers) {
    const own = new Set<string>();
    entries(layer).forEach((entry, index) => {
      const place = placeOf(entry);
      if (own.has(place) && JSON.stringify(byPlace.get(place)) !== JSON.stringify(entry)) {
        throw policyError(layer.locate, { path: [key, index], message: `${place} is taken twice`, fix: "Keep one." });
      }
      own.add(place);
      byPlace.set(place, entry);
    });
  }
  return [...byPlace.values()];
}

/** A later layer's value replaces an earlier one's, and its lists add to the earlier one's. */
export function combine(layers: [Layer, ...Layer[]]): Policy {
  const all = layers.map((layer) => layer.settings);
  const last = <Value>(read: (settings: Layer["settings"]) => Value | undefined) =>
    all.map(read).findLast((value) => value !== undefined);
  const locate = locateIn(layers);
  const presetName = last((settings) => settings.preset);
  const preset = presetName && PRESETS[presetName];
  const profile = last((settings) => settings.profile) ?? "generated";
  const workspace = last((settings) => settings.workspace?.path) ?? process.cwd();

  // Only the first layer has egress settings other than rules. Rules are judged together: one can undo another.
  const [first] = layers;
  const allow = [...layers.flatMap(({ input }) => input.egress?.allow ?? []), ...(preset?.allow ?? [])];
  const egress = parseWith(egressSchema, { ...first.input.egress, allow }, () =>
    locate(["egress", "allow", 0]).replace(/\[0\]$/, ""),
  );
  const presetCredentials = absoluteCredentials(credentialsSchema.parse(preset?.credentials), (path) =>
    expandPath(path, "/"),
  );
  const credentials = { ...presetCredentials, ...first.settings.credentials };
  const variables = all.flatMap((settings) => Object.entries(settings.env ?? {}));

  const approvals = first.settings.approvals ?? approvalsSchema.parse(undefined);
  const deny = [...egress.deny, ...webhookDenials(approvals, egress.pin)];

  const policy: Policy = {
    profile,
    isolation: last((settings) => settings.isolation) ?? PROFILES[profile].floor,
    image: last((settings) => settings.image),
    root: last((settings) => settings.root) ?? false,
    emulation: last((settings) => settings.emulation) ?? false,
    tenant: last((settings) => settings.tenant) ?? "default",
    agent: last((settings) => settings.agent) ?? preset?.agent ?? "default",
    task: last((settings) => settings.task),
    workspace: {
      path: workspace,
      reveal: layers.flatMap((layer) =>
        revealedBelow(workspace, layer.settings.workspace?.reveal, layer.locate, ["workspace", "reveal"]),
      ),
      outsideHistory: last((settings) => settings.workspace?.outsideHistory),
    },
    mounts: gather(
      layers,
      "mounts",
      (layer) => layer.settings.mounts,
      ({ target }) => target,
    ),
    home: last((settings) => settings.home) ?? preset?.home,
    seeds: preset?.seeds ?? {},
    env: { ...preset?.env, ...Object.fromEntries(variables.map(([name, value]) => [name, String(value)])) },
    publish: gather(
      layers,
      "publish",
      (layer) => layer.settings.publish ?? [],
      ({ host, sandbox }) => (host ? `port ${host}` : `any:${sandbox}`),
    ),
    egress: { ...egress, deny, upstreamCa: first.settings.egress?.upstreamCa ?? [] },
    credentials,
    authorization: withPresetHosts(first.settings.authorization, preset?.allow),
    domains: first.settings.domains ?? domainsSchema.parse(undefined),
    approvals,
    mcp: first.settings.mcp ?? mcpSchema.parse(undefined),
    tripwires: withModelHosts(first.settings.tripwires ?? tripwiresSchema.parse(undefined), presetName, credentials),
    log: first.settings.log ?? logSchema.parse(undefined),
    limits: {
      memory: last((settings) => settings.limits?.memory) ?? halfOfMemory(),
      cpus: last((settings) => settings.limits?.cpus),
      pids: last((settings) => settings.limits?.pids) ?? 4096,
      disk: last((settings) => settings.limits?.disk) ?? 10 * 1024 * MIB,
      timeout: last((settings) => settings.limits?.timeout),
    },
  };
  const problems = [...outsideProfile(policy), ...exposedSecrets(policy), ...joinedDomains(policy)];
  if (policy.root && !policy.image) {
    const message = "only an image can have a root, since the host's own system is read-only inside";
    problems.push({ path: ["root"], message, fix: "Name one with image: or --image." });
  }
  if (problems.length > 0) throw policyError(locate, ...problems);
  for (const rule of [egress.allow, egress.ask].flat()) checkMcpTunnel(policy.mcp, rule);
  return policy;
}

function* outsideProfile({ profile, isolation, image, egress, credentials, publish }: Policy): Generator<Problem> {
  const { floor, tiers, hostile, sealed } = PROFILES[profile];
  if (!tiers.includes(isolation)) {
    const weaker = PROFILE_NAMES.findLast((name) => PROFILES[name].tiers.includes(isolation)) ?? "trusted";
    yield {
      path: ["isolation"],
      message: `${isolation} is weaker than the "${profile}" profile allows, whose floor is ${floor}`,
      fix: `Use one of: ${tiers.join(", ")}\nFor ${PROFILES[weaker].purpose}: --profile ${weaker}`,
    };
  }
  if (hostile && !image) {
    const message = `the "${profile}" profile runs a microVM from an image, and none is named`;
    yield { path: ["profile"], message, fix: "Name one with image: or --image." };
  }
  if (!sealed) return;
  const grants: [string, KeyPath, unknown[]][] = [
    ["egress", ["egress", "allow", 0], egress.allow],
    ["egress", ["egress", "ask", 0], egress.ask],
    ["credentials", ["credentials"], Object.keys(credentials)],
    ["published ports", ["publish", 0], publish],
  ];
  for (const [what, path] of grants.filter(([, , granted]) => granted.length > 0)) {
    yield { path, message: `the "${profile}" profile allows no ${what}`, fix: "Remove it, or use multi-tenant." };
  }
}

/** Plain variables that would carry inside what a credential is there to keep out. */
function* exposedSecrets({ env, credentials }: Policy): Generator<Problem> {
  const fix = "Remove it: the workload gets a placeholder, and the gateway attaches the real value.";
  for (const [name, { from, ssh, login, mint }] of Object.entries(credentials)) {
    const exposing = new Set(Object.hasOwn(env, name) ? [name] : []);
    for (const source of [
      from,
      ssh?.passphrase,
      login?.clientSecret,
      mint?.type === "oauth" && mint.exchange?.subject,
    ]) {
      const secret = typeof source === "string" && source.startsWith("env:") && process.env[source.slice(4)];
      for (const variable of secret ? Object.keys(env) : []) if (env[variable] === secret) exposing.add(variable);
    }
    for (const variable of exposing)
      yield { path: ["env", variable], message: `is also bound as the credential ${name}`, fix };
  }
}

/** Refuses a rule for a live run that the run's profile would have refused at its start. */
export function checkLiveRule({ profile, mcp }: Policy, rule: EgressRule): void {
  checkMcpTunnel(mcp, rule);
  if (!PROFILES[profile].sealed) return;
  throw new CofferdamError(
    "policy",
    `the "${profile}" profile allows no egress, so ${formatRule(rule)} was not added`,
    {
      fix: "Start another run, under the multi-tenant profile.",
    },
  );
}
