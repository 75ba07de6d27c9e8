/** SARIF 2.1.0, as code scanning services take it. */
import { isAbsolute, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { isWithin } from "../../paths.ts";
import type { Severity } from "./model.ts";
import type { Finding, Report } from "./report.ts";
import { describeRule } from "./rules/catalog.ts";

const LEVELS: Record<Severity, string> = { low: "note", medium: "warning", high: "error", critical: "error" };
/** GitHub ranks a rule by this score. */
const SCORES: Record<Severity, number> = { low: 2, medium: 5.5, high: 8, critical: 9.5 };

function location(file: string, line?: number) {
  const path = isAbsolute(file) && isWithin(file, process.cwd()) ? relative(process.cwd(), file) : file;
  const uri = isAbsolute(path) ? pathToFileURL(path).href : path.split("/").map(encodeURIComponent).join("/");
  return { physicalLocation: { artifactLocation: { uri }, region: line ? { startLine: line } : undefined } };
}

export function toSarif({ files, findings, suppressed }: Report, version: string) {
  const all: (Finding & { reason?: string })[] = [...findings, ...suppressed];
  const worst = new Map<Finding["rule"], Finding>();
  for (const finding of all) {
    if (SCORES[finding.severity] >= SCORES[worst.get(finding.rule)?.severity ?? "low"])
      worst.set(finding.rule, finding);
  }
  const names = [...worst.keys()];
  const rules = [...worst.values()].map(({ rule, severity, fix, layer }) => ({
    id: rule,
    shortDescription: { text: describeRule(rule)[1] },
    help: { text: fix },
    properties: { tags: ["security", ...(layer ? [layer] : [])], "security-severity": SCORES[severity].toFixed(1) },
  }));
  const results = all.map(({ rule, severity, file, line, message, fix, reason, scenario, difficulty, workloads }) => ({
    ruleId: rule,
    ruleIndex: names.indexOf(rule),
    level: LEVELS[severity],
    // Brackets would make a link, and braces a placeholder.
    message: { text: `${message} ${fix}`.replace(/[[\]\\]/g, "\\$&").replace(/[{}]/g, "$&$&") },
    locations: [location(file, line)],
    suppressions: reason ? [{ kind: "inSource", justification: reason }] : undefined,
    properties: { severity, scenario, difficulty, workloads },
  }));
  const notifications = files
    .filter(({ status }) => status !== "read")
    .map(({ path, status, reason, line }) => ({
      level: status === "unreadable" ? "error" : "warning",
      message: { text: `${status}: ${reason}` },
      locations: [location(path, line)],
    }));
  const invocation = {
    executionSuccessful: notifications.every(({ level }) => level !== "error"),
    toolExecutionNotifications: notifications,
  };
  return {
    $schema: "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
    version: "2.1.0",
    runs: [{ tool: { driver: { name: "cofferdam", version, rules } }, invocations: [invocation], results }],
  };
}
