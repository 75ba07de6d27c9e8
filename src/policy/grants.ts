import { printable, shellWord } from "../text.ts";
import type { Credential } from "./credentials/index.ts";
import { formatRule } from "./egress/index.ts";
import { PROFILES } from "./profiles.ts";
import type { Policy } from "./types.ts";
import { formatDuration, formatSize } from "./units.ts";

function describeCredential(name: string, { from, hosts, ...rest }: Credential): string {
  const source = typeof from === "string" ? from : `the host command ${from.command.map(shellWord).join(" ")}`;
  // A minter or a login names further places that the secret goes to, so nothing of it is left out.
  const details = Object.keys(rest).length > 0 ? `, with ${JSON.stringify(rest)}` : "";
  return `${name} from ${source}, sent to ${hosts.map(formatRule).join(", ")}${details}`;
}

/** All that a policy grants, a line for each thing, for a person who has to decide on it. Safe to print. */
export function describeGrants(policy: Policy): string[] {
  const { profile, workspace, egress, limits } = policy;
  const revealing = (paths: string[]) => (paths.length > 0 ? `, revealing ${paths.join(", ")}` : "");
  const proxy = JSON.stringify(egress.proxy);
  const sections: Record<string, (string | false | undefined)[]> = {
    isolation: [
      `${policy.isolation}${policy.emulation ? ", even emulated" : ""} (${profile}: ${PROFILES[profile].purpose})`,
    ],
    image: [policy.image && `${policy.image}${policy.root ? ", as its root" : ""}`],
    identity: [
      (policy.tenant !== "default" || policy.agent !== "default") && `agent ${policy.agent} of tenant ${policy.tenant}`,
    ],
    task: [policy.task],
    workspace: [`${workspace.path}${revealing(workspace.reveal)}`],
    reads: policy.mounts.map(
      ({ path, target, reveal }) => `${path}${target === path ? "" : ` as ${target}`}${revealing(reveal)}`,
    ),
    home: [policy.home && `${policy.home}, kept between runs`],
    reaches: egress.allow.map((rule) => `${formatRule(rule)}${"url" in rule && rule.url ? ` at ${rule.url}` : ""}`),
    pins: Object.entries(egress.pin).map(([name, address]) => `${name} to ${address}`),
    "trusts CA": egress.upstreamCa,
    proxy: [proxy !== "{}" && proxy.replace(/\/\/[^/"]*@/, "//")],
    credential: Object.entries(policy.credentials).map(([name, credential]) => describeCredential(name, credential)),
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
