import manifest from "../../package.json" with { type: "json" };
import { type AuditOptions, audit, exitCodeOf } from "../assessment/audit/index.ts";
import { SEVERITIES, type Severity } from "../assessment/audit/model.ts";
import type { Finding, Report } from "../assessment/audit/report.ts";
import { CofferdamError } from "../errors.ts";

import { count, printLines, some, table, toJson } from "./output.ts";

const MOST_NAMED = 4;

function describe({ file, line, severity, rule, workloads, message, fix, scenario, difficulty }: Finding): string[] {
  return [
    `${file}:${line}: ${severity} ${rule}${workloads.length > 0 ? ` (${some(workloads, MOST_NAMED)})` : ""}`,
    `  ${message}`,
    ...(scenario ? [`  Scenario: ${scenario}, difficulty ${difficulty} of 5`] : []),
    `  Fix: ${fix}`,
    "",
  ];
}

function totals({ files, findings, suppressed }: Report): string {
  const bySeverity = SEVERITIES.toReversed().flatMap((severity) => {
    const { length } = findings.filter((finding) => finding.severity === severity);
    return length > 0 ? `${length} ${severity}` : [];
  });
  const having = (status: string) => files.filter((file) => file.status === status).length;
  if (files.length === 0) return "Found no file that audit reads.";
  return [
    `${count(findings.length, "finding")}${findings.length > 0 ? ` (${bySeverity.join(", ")})` : ""} in ${count(having("read") + having("partial"), "file")}`,
    suppressed.length > 0 && `${suppressed.length} suppressed`,
    having("partial") > 0 && `${count(having("partial"), "file")} understood only in part`,
    having("unreadable") > 0 && `${count(having("unreadable"), "file")} could not be read`,
  ]
    .filter(Boolean)
    .join("; ");
}

function forTerminal(report: Report): string[] {
  const rows = report.workloads.map(({ name, file, line, layers, blastRadius }) => [
    name.slice(0, 60),
    `${file}:${line}`,
    ...Object.values(layers).map(({ summary }) => summary),
    some(blastRadius, MOST_NAMED) || "itself",
  ]);
  const heading = ["WORKLOAD", "AT", "ISOLATION", "EGRESS", "CREDENTIALS", "STATE", "BLAST RADIUS"];
  return [
    ...report.findings.flatMap(describe),
    ...(rows.length > 0 ? [...table([heading, ...rows]), ""] : []),
    ...report.files.flatMap(({ path, line, status, reason }) =>
      status === "read" ? [] : `${path}${line ? `:${line}` : ""}: ${status}: ${reason}`,
    ),
    totals(report),
  ];
}

export async function auditCommand(
  paths: string[],
  options: AuditOptions & { failOn: Severity; json?: boolean; sarif?: boolean },
): Promise<number> {
  if (paths.length === 0 && !options.live) {
    throw new CofferdamError("file", "audit was given nothing to read", {
      fix: "Name files or a directory, such as: cofferdam audit .\n  For standard input write -, and for what is running --live.",
    });
  }
  if (options.pss && options.live === "docker") {
    throw new CofferdamError("file", "--pss applies only to Kubernetes", {
      fix: "Use --live kubernetes, or leave out --pss.",
    });
  }
  const report = await audit(paths, options);
  if (options.sarif)
    await printLines([toJson((await import("../assessment/audit/sarif.ts")).toSarif(report, manifest.version))]);
  else await printLines(options.json ? [toJson(report)] : forTerminal(report));
  return exitCodeOf(report, options.failOn);
}
