import { printable, shellWord } from "../text.ts";
import { formatShortRule } from "./authorization/index.ts";
import type { Credential, SecretSource } from "./credentials/index.ts";
import { describeDomains } from "./domains.ts";
import { formatRule } from "./egress/index.ts";
import { logSchema } from "./log.ts";
import { PROFILES } from "./profiles.ts";
import { tripwiresSchema } from "./tripwires.ts";
import type { Policy } from "./types.ts";
import { formatDuration, formatSize } from "./units.ts";

type Sections = Record<string, (string | false | undefined)[]>;

function describeSource(from: SecretSource | string): string {
  return typeof from === "string" ? from : `the host command ${from.command.map(shellWord).join(" ")}`;
}

function describeCredential(name: string, { from, hosts, ...rest }: Credential): string {
  const source = describeSource(from);
  // A minter or a login names further places that the secret goes to, so nothing of it is left out.
  const details = Object.keys(rest).length > 0 ? `, with ${JSON.stringify(rest)}` : "";
  return `${name} from ${source}, sent to ${hosts.map(formatRule).join(", ")}${details}`;
}

/** What the policy decides by itself, who else may decide, and what watches the run or hears of it. */
function oversight({ authorization, domains, approvals, mcp, tripwires, log }: Policy): Sections {
  const rules = (key: "allow" | "ask" | "deny" | "untrusted" | "sensitive" | "contained") =>
    authorization[key].map(formatShortRule);
  const branches = authorization.protectedBranches.join(", ");
  const { webhook, hook } = approvals;
  return {
    unasked: rules("allow"),
    asks: rules("ask"),
    denies: rules("deny"),
    protects: [branches !== "main, master" && (branches || "no branch")],
    cedar: authorization.cedar.map((path) => `${path}, which can allow tools, statements and pushes`),
    untrusted: rules("untrusted"),
    sensitive: rules("sensitive"),
    contained: rules("contained"),
    domain: describeDomains(domains),
    approver: [
      webhook &&
        `${webhook.url}, which sees each held action, with the secret from ${describeSource(webhook.secret)}${webhook.ca ? ` and the CA ${webhook.ca}` : ""}`,
    ],
    hook: [hook && "the workload may put its tool calls to this policy"],
    mcp: Object.entries(mcp).map(
      ([name, { host, port, path, otherPaths }]) =>
        `${name} at ${host}:${port}${path}${otherPaths.length > 0 ? `, leaving ${otherPaths.join(" ")} ungated` : ""}`,
    ),
    tripwires: unusual(tripwires, tripwiresSchema.parse(undefined)),
    log: unusual(log, logSchema.parse(undefined)),
  };
}

/** Each key that is not at its default, whole: an exporter names a place that events and a secret go to. */
function unusual<Settings extends object>(settings: Settings, usual: Settings): string[] {
  return (Object.keys(settings) as (keyof Settings & string)[])
    .filter((key) => JSON.stringify(settings[key]) !== JSON.stringify(usual[key]))
    .map((key) => `${key}: ${JSON.stringify(settings[key])}`);
}

/** All that a policy grants, a line for each thing, for a person who has to decide on it. Safe to print. */
export function describeGrants(policy: Policy): string[] {
  const { profile, workspace, egress, limits } = policy;
  const revealing = (paths: string[]) => (paths.length > 0 ? `, revealing ${paths.join(", ")}` : "");
  const proxy = JSON.stringify(egress.proxy);
  const sections: Sections = {
    isolation: [
      `${policy.isolation}${policy.emulation ? ", even emulated" : ""} (${profile}: ${PROFILES[profile].purpose})`,
    ],
    image: [policy.image && `${policy.image}${policy.root ? ", as its root" : ""}`],
    identity: [
      (policy.tenant !== "default" || policy.agent !== "default") && `agent ${policy.agent} of tenant ${policy.tenant}`,
    ],
    task: [policy.task],
    workspace: [`${workspace.path}${revealing(workspace.reveal)}`],
    history: [workspace.outsideHistory && "of a repository above the workspace, and of any that it borrows from"],
    reads: policy.mounts.map(
      ({ path, target, reveal }) => `${path}${target === path ? "" : ` as ${target}`}${revealing(reveal)}`,
    ),
    home: [policy.home && `${policy.home}, kept between runs`],
    reaches: egress.allow.map((rule) => `${formatRule(rule)}${"url" in rule && rule.url ? ` at ${rule.url}` : ""}`),
    "if asked": egress.ask.map(formatRule),
    pins: Object.entries(egress.pin).map(([name, address]) => `${name} to ${address}`),
    "trusts CA": egress.upstreamCa,
    proxy: [proxy !== "{}" && proxy.replace(/\/\/[^/"]*@/, "//")],
    credential: Object.entries(policy.credentials).map(([name, credential]) => describeCredential(name, credential)),
    ...oversight(policy),
    variables: [Object.keys(policy.env).join(", ")],
    publishes: policy.publish.map(
      ({ host, sandbox }) => `port ${sandbox} on ${host ? `127.0.0.1:${host}` : "any free port"}`,
    ),
    limits: [
      [
        `${formatSize(limits.memory)} of memory`,
        `${limits.pids} processes`,
        `${formatSize(limits.disk)} of disk`,
        ...(limits.cpus ? [`${limits.cpus} CPUs`] : []),
        ...(limits.timeout ? [`timeout ${formatDuration(limits.timeout)}`] : []),
      ].join(", "),
    ],
  };
  return Object.entries(sections).flatMap(([label, values]) =>
    values.flatMap((value) => (value ? [`${label.padEnd(11)}${printable(value)}`] : [])),
  );
}
