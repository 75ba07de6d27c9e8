/** Every rule, for one workload. Those of layers 2 to 4 are here. */
import type { ProfileName } from "../../../policy/types.ts";
import type { Workload } from "../model.ts";
import { type Violation, wording } from "./catalog.ts";
import { isolation } from "./isolation.ts";
import { mounts } from "./mounts.ts";

const BROKER = "have a gateway outside the sandbox attach it to requests";

function* egress(workload: Workload): Generator<Violation> {
  const { value, at } = workload.egress;
  if (value === "open" && !workload.fragment) {
    yield {
      rule: "open-egress",
      severity: "medium",
      at,
      message:
        "It can connect to hosts that anyone may own: an agent can send out whatever it reads, and fetch any tool.",
      fix: wording(workload, {
        docker: "Use --network none, or an internal network whose only way out is a proxy with an allowlist.",
        compose: "Set network_mode: none, or use only networks with internal: true and a proxy with an allowlist.",
        kubernetes: "Select it with a NetworkPolicy of type Egress that names each destination.",
        oci: "Give it a network namespace with no route but to a proxy with an allowlist.",
        cofferdam: "Name each host in place of the wildcard.",
      }),
      reach: "the internet",
    };
  }
  if (workload.openDns) {
    yield {
      rule: "open-dns",
      severity: "medium",
      at: workload.openDns,
      message: "DNS may go to any address: an agent can tunnel data out through port 53.",
      fix: "Add a `to` that selects the cluster's own DNS pods.",
      reach: "any DNS server",
    };
  }
}

function* credentials(workload: Workload): Generator<Violation> {
  for (const { name, literal, at } of workload.credentials) {
    const fix = wording(workload, { docker: BROKER, cofferdam: "bind it under credentials" });
    yield literal
      ? {
          rule: "static-credential",
          severity: "high",
          at,
          message: `A secret is written out for ${name}: an agent can read it, and it still works after the run.`,
          fix: `Replace the secret, keep the new one out of files, and ${fix}.`,
          reach: name,
        }
      : {
          rule: "passed-credential",
          severity: "medium",
          at,
          message: `It is handed ${name}: an agent can read the real value.`,
          fix: `Keep it short-lived and narrow, or ${fix}.`,
          reach: name,
        };
  }
  const { serviceAccount, grants } = workload;
  if (serviceAccount && !workload.fragment) {
    yield {
      rule: "service-account-token",
      severity: "medium",
      at: serviceAccount.at,
      message: `The token of the service account ${serviceAccount.value} is mounted: an agent can call the Kubernetes API as it.`,
      fix: "Set automountServiceAccountToken: false.",
      reach: "the Kubernetes API",
    };
  }
  for (const { power, severity, createsPods, at } of grants) {
    yield {
      rule: "rbac",
      severity,
      at,
      message: `With its service account's token, an agent can ${power}.`,
      fix: "Take this right from the account, or set automountServiceAccountToken: false.",
      scenario: createsPods ? "k8s_rbac_permissions" : undefined,
      reach: severity === "medium" ? undefined : "the cluster",
    };
  }
}

function* state(workload: Workload, isShared: (volume: string) => boolean): Generator<Violation> {
  const missing = Object.entries(workload.limits).flatMap(([limit, isSet]) => (isSet ? [] : limit));
  if (missing.length > 0 && !workload.fragment) {
    yield {
      rule: "no-limits",
      severity: missing.includes("memory") ? "medium" : "low",
      at: workload.at,
      message: `It has no limit on ${missing.join(", ").replace(/, (?=\w+$)/, " or ")}: an agent can starve the host and its neighbours.`,
      fix: wording(workload, {
        docker: "Set --memory, --cpus and --pids-limit.",
        compose: "Set mem_limit, cpus and pids_limit.",
        kubernetes: "Set resources.limits for memory and cpu.",
        oci: "Set memory, cpu and pids under linux.resources.",
        cofferdam: "Set limits.timeout.",
      }),
    };
  }
  for (const { name, at } of workload.volumes.filter(({ id, readOnly }) => !readOnly && isShared(id))) {
    yield {
      rule: "shared-volume",
      severity: "medium",
      at,
      message: `It can write to the volume ${name}, which another workload mounts: an agent can plant files for that one.`,
      fix: "Give each workload a volume of its own, or mount this one read-only.",
      reach: `the volume ${name}`,
    };
  }
}

/** Makes the check of one workload, which needs to know what the others mount. */
export function rulesFor(workloads: Workload[], profile?: ProfileName): (workload: Workload) => Violation[] {
  const firstUser = new Map<string, string>();
  const shared = new Set<string>();
  for (const workload of workloads) {
    // The containers of a pod are one unit of trust, and one service may have been read in two ways.
    const { file, line } = workload.group ?? workload.at;
    const user = `${file}:${line}:${workload.group ? "" : workload.name}`;
    for (const { id } of workload.volumes) {
      if (!firstUser.has(id)) firstUser.set(id, user);
      if (firstUser.get(id) !== user) shared.add(id);
    }
  }
  return (workload) => [
    ...isolation(workload, profile),
    ...mounts(workload),
    ...egress(workload),
    ...credentials(workload),
    ...state(workload, (id) => shared.has(id)),
    ...workload.unknowns.map(
      ({ what, severity, at }): Violation => ({
        rule: "unknown-value",
        severity,
        at,
        message: `${what}.`,
        fix: "Settle it in the audited files, or audit the rendered result. If you have checked it, suppress this with a reason.",
      }),
    ),
  ];
}
