import { CofferdamError, messageOf } from "../errors.ts";
import { BACKENDS } from "../isolation/index.ts";
import type { ClusterReport } from "../isolation/kubernetes/index.ts";
import { kubernetesSettings } from "../policy/kubernetes.ts";
import { PROFILES } from "../policy/profiles.ts";
import type { Isolation } from "../policy/types.ts";
import { formatDuration } from "../policy/units.ts";
import { checkTiers, type TierReport } from "../sandbox/checkup.ts";

import { complain, printLines, toJson } from "./output.ts";

interface Flags {
  kubernetes?: string;
  tenant?: string;
  json?: boolean;
}

type Cluster = ClusterReport | { problem: string };

const broken = (what: string, problem: string) => [
  `${what.padEnd(12)}does not work`,
  ...problem.split("\n").map((line) => `  ${line.trim()}`),
];

async function checkCluster(file: string, tenant = "default"): Promise<Cluster> {
  const settings = kubernetesSettings(file);
  const { inspectCluster } = await import("../isolation/kubernetes/index.ts");
  return inspectCluster(settings, tenant).catch((error) => ({ problem: messageOf(error) }));
}

function describeCluster(cluster: Cluster): string[] {
  if ("problem" in cluster) return broken("cluster", cluster.problem);
  const { server, version, namespace, agentSandbox, missingRights } = cluster;
  const fix = "Apply what `cofferdam kubernetes manifests` prints for a configuration with this tenant.";
  if (missingRights.length > 0)
    return broken("cluster", `in ${namespace}, this account cannot ${missingRights.join(", ")}\n${fix}`);
  const kind = agentSandbox ? "agent-sandbox's resources" : "plain pods";
  return [`cluster     ${server}, ${version}; ${kind} in ${namespace}`];
}

function describe({ tier, works, emulated, duration = 0, limits = {}, problem = "" }: TierReport): string[] {
  const label = tier.padEnd(12);
  if (!works) return broken(tier, problem);
  const held = Object.entries(limits).map(([limit, enforcer]) => `${limit} by ${enforcer}`);
  return [`${label}works${emulated ? ", emulated" : ""} (${formatDuration(duration)}); limits: ${held.join(", ")}`];
}

/** Exits 0 if the tiers that are named work or, with none named, if the default profile can run. */
export async function doctor(named: string[], flags: Flags): Promise<number> {
  const { kubernetes = process.env.COFFERDAM_KUBERNETES, tenant, json } = flags;
  const known = Object.keys(BACKENDS) as Isolation[];
  const unknown = named.find((name) => !Object.hasOwn(BACKENDS, name));
  if (unknown !== undefined)
    throw new CofferdamError("isolation", `there is no tier "${unknown}"`, { fix: `Choose from: ${known.join(", ")}` });
  const cluster = kubernetes ? await checkCluster(kubernetes, tenant) : undefined;
  const isUsable = !cluster || ("missingRights" in cluster && cluster.missingRights.length === 0);
  const tried = named.length > 0 ? (named as Isolation[]) : known.filter((tier) => !(cluster && tier === "wasm"));
  const tiers = isUsable ? await checkTiers(tried, { kubernetes, tenant, onProgress: complain }) : [];
  const needed = named.length > 0 ? named : [PROFILES.generated.floor];
  const ready = needed.every((name) => tiers.some(({ tier, works }) => works && tier === name));
  const lines = [...(cluster ? describeCluster(cluster) : []), ...tiers.flatMap(describe)];
  if (tiers.some(({ limits }) => limits?.memory === "watchdog")) {
    lines.push(
      "No cgroup is writable, so a watchdog holds memory and CPU. With systemd, to have the kernel hold them:",
    );
    lines.push('  sudo loginctl enable-linger "$USER"');
  }
  if (named.length === 0 && isUsable)
    lines.push(ready ? "The default profile can run." : "The default profile needs gVisor, and cannot run.");
  await printLines(json ? [toJson({ ready, cluster, tiers })] : lines);
  return ready ? 0 : 1;
}
