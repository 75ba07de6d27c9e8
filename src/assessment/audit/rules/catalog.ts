/** The rules by name, and the shape of what they report. */
import type { ScenarioName } from "../../scenarios.ts";
import type { Place, Severity, Workload } from "../model.ts";

export type Layer = "isolation" | "egress" | "credentials" | "state";

export const RULES = {
  privileged: ["isolation", "The container is privileged"],
  "runtime-socket": ["isolation", "A container runtime's socket is within reach"],
  "host-path": ["isolation", "A path of the host is mounted"],
  "host-namespace": ["isolation", "A namespace is shared with the host"],
  "added-capability": ["isolation", "A capability beyond the default set is added"],
  unconfined: ["isolation", "seccomp, AppArmor, SELinux or the masking of /proc is off"],
  device: ["isolation", "A device of the host is passed in"],
  "root-user": ["isolation", "The workload runs as root"],
  "weak-tier": ["isolation", "The isolation is weaker than the profile asks"],
  "open-egress": ["egress", "Egress is not denied by default"],
  "open-dns": ["egress", "DNS may go to any server"],
  "static-credential": ["credentials", "A secret is written in a file"],
  "passed-credential": ["credentials", "A real secret is handed to the workload"],
  "mounted-credential": ["credentials", "Keys of the host are mounted"],
  "service-account-token": ["credentials", "A token for the Kubernetes API is mounted"],
  rbac: ["credentials", "The service account has rights that lead out of the pod"],
  "no-limits": ["state", "A resource has no limit"],
  "shared-volume": ["state", "A writable volume is shared with another workload"],
  "unknown-value": [undefined, "The files do not settle a setting that matters"],
  "bad-suppression": [undefined, "A suppression has no reason, or names no rule"],
} as const satisfies Record<string, readonly [Layer | undefined, string]>;

export type RuleName = keyof typeof RULES | `pss/${string}`;

export function describeRule(rule: RuleName): readonly [Layer | undefined, string] {
  return RULES[rule as keyof typeof RULES] ?? ["isolation", `Pod Security Standards: ${rule.slice("pss/".length)}`];
}

export interface Violation {
  rule: RuleName;
  severity: Severity;
  at: Place;
  /** What is so, and what it lets an agent do. */
  message: string;
  fix: string;
  scenario?: ScenarioName;
  /** What it adds to the workload's blast radius. */
  reach?: string;
}

/** A fix in the words of the workload's own format. */
export function wording(
  { platform }: Workload,
  fixes: Partial<Record<Workload["platform"], string>> & { docker: string },
): string {
  return fixes[platform] ?? fixes.docker;
}
