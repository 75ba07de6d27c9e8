/** Gathers violations into findings, each once, and sums up each workload. */
import { scenario } from "../scenarios.ts";
import type { FileReport, Files } from "./files.ts";
import { type Place, rank, type Severity, type Workload } from "./model.ts";
import { describeRule, type Layer, RULES, type RuleName, type Violation } from "./rules/catalog.ts";
import { redact } from "./secrets.ts";

export interface Finding {
  rule: RuleName;
  severity: Severity;
  file: string;
  line: number;
  message: string;
  fix: string;
  layer?: Layer;
  scenario?: string;
  difficulty?: number;
  /** All those that the line affects. */
  workloads: string[];
}

export interface Summary {
  name: string;
  file: string;
  line: number;
  /** For each layer, what it amounts to and the worst finding in it. */
  layers: Record<Layer, { summary: string; severity?: Severity }>;
  /** What an agent inside can reach. Suppressing a finding does not shrink it. */
  blastRadius: string[];
}

export interface Report {
  files: FileReport[];
  findings: Finding[];
  suppressed: (Finding & { reason: string })[];
  workloads: Summary[];
}

/** Whatever has violations: a workload, or under `--pss` a pod. */
export interface Subject {
  name: string;
  /** A suppression at any of these covers it whole. */
  starts: Place[];
  violations: Violation[];
  workload?: Workload;
}

const WIDEST_FIRST = ["the host", "the cluster", "the internet"];

function summarize(workload: Workload, violations: Violation[]): Summary {
  const { tier, egress, openDns, at } = workload;
  const layer = (name: Layer, summary: (rules: Set<string>) => string) => {
    const own = violations
      .filter(({ rule }) => describeRule(rule)[0] === name)
      .sort((one, other) => rank(other.severity) - rank(one.severity));
    return { summary: summary(new Set(own.map(({ rule }) => rule))), severity: own[0]?.severity };
  };
  const reach = new Set(violations.flatMap((violation) => violation.reach ?? []));
  if (egress.value === "restricted") reach.add("allowed destinations");
  const isVague = violations.some(({ rule, severity }) => rule === "unknown-value" && severity === "high");
  return {
    name: redact(workload.name),
    ...at,
    layers: {
      isolation: layer("isolation", () => (reach.has("the host") ? `${tier.value}, open` : tier.value)),
      egress: layer("egress", () => (openDns && egress.value !== "open" ? "DNS open" : egress.value)),
      credentials: layer("credentials", (rules) => (rules.size > 0 ? "inside" : "none inside")),
      state: layer(
        "state",
        (rules) => `${rules.has("no-limits") ? "unlimited" : "limited"}${rules.has("shared-volume") ? ", shared" : ""}`,
      ),
    },
    blastRadius: [
      ...new Set([...WIDEST_FIRST.filter((one) => reach.has(one)), ...(isVague ? ["unknown"] : []), ...reach]),
    ].map(redact),
  };
}

function badSuppressions({ suppressions }: Files): Violation[] {
  const isRule = (name: string) => Object.hasOwn(RULES, name) || name.startsWith("pss/");
  return suppressions.all.flatMap(({ rules, reason, at }) => {
    if (reason && rules.length > 0 && rules.every(isRule)) return [];
    const message = reason
      ? "A suppression names a rule that does not exist."
      : "A suppression gives no reason, so it has no effect.";
    return {
      rule: "bad-suppression",
      severity: "medium",
      at,
      message,
      fix: "Write it as: cofferdam-ignore RULE: why this is acceptable",
    } as const;
  });
}

export function makeReport(subjects: Subject[], files: Files, options: { suppress: boolean; pss: boolean }): Report {
  const found = new Map<string, { finding: Omit<Finding, "workloads">; names: Set<string>; reason?: string }>();
  const summaries = new Map<string, { workload: Workload; violations: Violation[] }>();
  const extra: Subject[] =
    options.suppress && !options.pss ? [{ name: "", starts: [], violations: badSuppressions(files) }] : [];
  for (const { name, starts, violations, workload } of [...subjects, ...extra]) {
    for (const { rule, severity, at, message, fix, scenario: way } of violations) {
      const reason = options.suppress
        ? [at, ...starts].map((place) => files.suppressions.reasonFor(rule, place)).find(Boolean)
        : undefined;
      if (rule === "unknown-value" && !reason) files.note(at.file, "partial", message.replace(/\.$/, ""), at.line);
      const key = [rule, at.file, at.line, message, reason].join("\0");
      const entry = found.get(key) ?? {
        finding: {
          rule,
          severity,
          ...at,
          message: redact(message),
          fix,
          layer: describeRule(rule)[0],
          scenario: way,
          difficulty: way && scenario(way).difficulty,
        },
        names: new Set<string>(),
        reason,
      };
      found.set(key, entry);
      if (name) entry.names.add(name);
    }
    if (!workload || workload.fragment) continue;
    // One workload may have been read in several ways: with an override and without, or down each branch of a script.
    const key = `${workload.at.file}:${workload.at.line}:${name}`;
    const earlier = summaries.get(key);
    const widest = earlier?.workload.egress.value === "open" ? earlier.workload : workload;
    summaries.set(key, { workload: widest, violations: earlier ? earlier.violations.concat(violations) : violations });
  }
  const all = [...found.values()]
    .map(({ finding, names, reason }) => ({
      ...finding,
      workloads: [...names].map(redact),
      reason: reason && redact(reason),
    }))
    .sort((one, other) =>
      one.file === other.file
        ? one.line - other.line || rank(other.severity) - rank(one.severity)
        : one.file < other.file
          ? -1
          : 1,
    );
  return {
    files: files.reports,
    findings: all.flatMap(({ reason, ...finding }) => (reason ? [] : finding)),
    suppressed: all.flatMap(({ reason, ...finding }) => (reason ? { ...finding, reason } : [])),
    workloads: [...summaries.values()].map(({ workload, violations }) => summarize(workload, violations)),
  };
}
