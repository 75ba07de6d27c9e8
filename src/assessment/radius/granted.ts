/** The first two cases: what the policy grants, and what an agent that obeys someone else can do with that. */
import { formatShortRule, type ShortRule } from "../../policy/authorization/index.ts";
import { formatRule } from "../../policy/egress/index.ts";
import type { Granted } from "../../policy/granted.ts";
import { formatDuration, formatSize } from "../../policy/units.ts";
import { credentialsInUse } from "./credentials.ts";
import { diminish, namesHost, openingOf, overlap, shareHosts } from "./points.ts";
import type { Reach } from "./types.ts";

const SQL_BY_DEFAULT = ["read", "session", "write", "create"];
const reach = (kind: Reach["kind"], name: string, detail: string, points: number): Reach => ({
  ...{ kind, name, detail, points },
});

/** The `allow` and `ask` rules for hosts, less those that a `deny` rule takes back whole. */
export function openHosts(granted: Granted) {
  const rules = [...granted.allow, ...granted.ask].filter(namesHost);
  const open = [...new Map(rules.map((rule) => [formatRule(rule), rule]))]
    .map(([name, rule]) => ({ name, rule, ...openingOf(rule, granted) }))
    .filter(({ open }) => open.some(Boolean));
  const shares = shareHosts(open);
  return open.map((entry, index) => ({ ...entry, share: shares[index] ?? 0 }));
}

export type OpenHosts = ReturnType<typeof openHosts>;

function registries({ allow }: Granted): Reach[] {
  const rules = allow.filter((rule) => "registry" in rule);
  const all = rules.map((rule): Reach => {
    const detail = rule.allow ? `download ${rule.allow.join(", ")}` : "download any package";
    const points = rule.allow?.some((name) => name.startsWith("*")) === false ? 1 : 2;
    return reach("hosts", formatRule(rule), rule.url ? `${detail} from ${rule.url}` : detail, points);
  });
  // Only the widest rule for a registry counts.
  const widest = new Map(all.toSorted((a, b) => a.points - b.points).map((entry) => [entry.name, entry]));
  return all.map((entry) => (widest.get(entry.name) === entry ? entry : { ...entry, points: 0 }));
}

function revealed({ workspace, mounts }: Granted, detail: string, points: number): Reach[] {
  const paths = [workspace, ...mounts].flatMap(({ path: group, reveal }) =>
    [...new Set(reveal)].map((path) => ({ group, path, points, count: path === "." ? Infinity : 1 })),
  );
  const shares = diminish(paths);
  return paths.map(({ group, path }, index) =>
    reach("files", path === "." ? `every secret in ${group}` : `${group}/${path}`, detail, shares[index] ?? 0),
  );
}

function privateAddresses({ pin }: Granted, hosts: OpenHosts): Reach[] {
  return Object.entries(pin)
    .filter(([host]) => hosts.some(({ rule }) => overlap(rule, { host, port: rule.port })))
    .map(([host, address]) => reach("hosts", `${host} at ${address}`, "pinned, so it may be on your own network", 2));
}

export function whileLayersHold(granted: Granted, hosts: OpenHosts): Reach[] {
  const { workspace, mounts, image, home, timeout } = granted;
  const inside = { scope: "whatever its issuer granted", lifetime: "until you rotate it" };
  const lifetime = timeout === null ? "with no time limit" : `for up to ${formatDuration(timeout)}`;
  return [
    reach("files", workspace.path, "read, and change a private copy; likely secrets are hidden", 2),
    ...(workspace.outsideHistory ? [reach("files", "git history from outside the workspace", "read", 2)] : []),
    ...mounts.map(({ path }) => reach("files", path, "read; likely secrets are hidden", 2)),
    reach("files", image ? `the image ${image}` : "the host's system directories and toolchains", "read", 0),
    ...revealed(granted, "read, though it is likely a secret", 5),
    ...hosts.map(({ name, rule, asks, share }) => ({
      ...reach("hosts", name, "tcp" in rule ? "any bytes, relayed unread" : "inspected requests", 2 * share),
      asks,
    })),
    ...registries(granted),
    ...privateAddresses(granted, hosts),
    ...credentialsInUse(granted, hosts, "use through the gateway; the value stays outside", 2),
    ...granted.secretVariables.map((name) => ({
      ...reach("credentials", name, "a plain variable, so its real value is inside", 20),
      ...inside,
    })),
    reach("persists", "the run", `it goes on ${lifetime}`, timeout === null ? 2 : 0),
    reach("persists", "unapplied changes, snapshots and the log", "kept in the state directory", 0),
    ...(home ? [reach("persists", `the home ${home}`, "kept for this project's later runs", 2)] : []),
  ];
}

function namesOf(rule: ShortRule): [group: string, names: string[]] {
  if ("sql" in rule) return ["sql", rule.sql.filter((effect) => !SQL_BY_DEFAULT.includes(effect))];
  if ("push" in rule) return ["push", rule.push];
  if (!("mcp" in rule)) return ["tool", rule.tool];
  return ["tool", rule.mcp.flatMap((server) => (rule.tool ?? ["*"]).map((tool) => `${server}/${tool}`))];
}

/** What a gate would have held for a person, and a rule lets through. */
function unasked({ unasked: rules, protectedBranches, cedar }: Granted): Reach[] {
  const entries = rules.map((rule) => {
    const [group, names] = namesOf(rule);
    const narrowed = ["input", "tables", "branch"].some((key) => Object(rule)[key]);
    const count = names.some((name) => name.includes("*")) ? Infinity : names.length;
    return { rule, group, count, points: narrowed ? 2 : 4 };
  });
  const shares = diminish(entries);
  const unprotected = reach("actions", "a push to any branch", "happens unasked: no branch is protected", 4);
  return [
    ...entries.map(({ rule }, index) => reach("actions", formatShortRule(rule), "happens unasked", shares[index] ?? 0)),
    ...(protectedBranches.length === 0 ? [unprotected] : []),
    ...(cedar.length > 0 ? [reach("actions", `the Cedar rules in ${cedar.join(", ")}`, "may permit more", 10)] : []),
  ];
}

export function onceInjected(granted: Granted, hosts: OpenHosts): Reach[] {
  const { home, sendBudget, publish } = granted;
  const amount = sendBudget === undefined ? "all that it can read" : `up to ${formatSize(sendBudget)} in all`;
  // Even a GET carries data, in its path.
  const sending = sendBudget === undefined ? 8 : 6;
  const leaks = hosts.length > 0;
  return [
    ...hosts.map(({ name, asks, share }) => ({ ...reach("hosts", name, `send it ${amount}`, sending * share), asks })),
    ...publish.map((port) => reach("hosts", `port ${port}`, "serve anything to whoever opens it on this machine", 2)),
    ...(leaks ? revealed(granted, "send it out", 15) : []),
    ...(leaks ? granted.secretVariables.map((name) => reach("credentials", name, "send it out, and keep it", 40)) : []),
    ...credentialsInUse(granted, hosts, "do all that it allows, in your name", 18),
    ...unasked(granted),
    reach("persists", "changes that you apply", "harmful code, or instructions for the next agent", 2),
    ...(home ? [reach("persists", `the home ${home}`, "settings and programs that later runs obey", 6)] : []),
  ];
}
