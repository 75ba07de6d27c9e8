/** `cofferdam policy check|explain|replay|schema`. Nothing runs, so a policy needs neither trust nor its secrets. */
import { resolve } from "node:path";
import { checkPolicy } from "../assessment/policy/check.ts";
import { explainActions } from "../assessment/policy/explain.ts";
import { describeAction } from "../assessment/policy/recorded.ts";
import { replayRun } from "../assessment/policy/replay.ts";
import { parseAction, parseMarks, type TypedOptions } from "../assessment/policy/typed.ts";
import { CEDAR_SCHEMA } from "../authorization/cedar/schema.ts";
import { CofferdamError } from "../errors.ts";
import { logPath } from "../evidence/head.ts";
import { readEvents } from "../evidence/read.ts";
import { combine } from "../policy/combine.ts";

import { flagsLayer } from "../policy/layer.ts";
import { discover, POLICY_FILE, readPolicyFile, shownPath } from "../policy/source.ts";
import type { Policy, PolicyFlags } from "../policy/types.ts";
import { findRun } from "../sandbox/runs/runs.ts";

import { printLines, printVerbatim, count as several, table, toJson } from "./output.ts";

interface Options extends Pick<PolicyFlags, "allow" | "preset" | "agent" | "tenant" | "task"> {
  policy?: string;
  json?: boolean;
}

async function load(
  { policy: file, allow, preset, agent, tenant, task }: Options,
  otherwise?: string,
): Promise<Policy> {
  const flags = flagsLayer({ allow, preset, agent, tenant, task });
  const source = file === undefined ? otherwise : resolve(file);
  if (source === undefined) return combine([flags]);
  return { ...combine([(await readPolicyFile(source, { found: file === undefined })).layer, flags]), source };
}

const here = ({ policy }: Options) => (policy === undefined ? discover(process.cwd()) : undefined);
const nameOf = ({ source }: Policy) => (source === undefined ? "the default policy" : shownPath(source));

const total = (rows: { count: number }[]) => rows.reduce((sum, { count }) => sum + count, 0);
const indented = (lines: string[]) => lines.map((line) => `  ${line}`);

function print(json: boolean | undefined, report: object, lines: () => string[]): Promise<void> {
  return printLines(json ? [toJson(report)] : lines());
}

export async function check(file: string | undefined, given: Options): Promise<number> {
  const options = { ...given, policy: file ?? given.policy };
  try {
    const policy = await load(options, here(options) ?? resolve(POLICY_FILE));
    const report = await checkPolicy(policy);
    const { rules, domains, warnings } = report;
    const counts = [
      several(rules.egress, "egress rule"),
      several(rules.short, "short rule"),
      several(rules.cedar, "Cedar policy", "Cedar policies"),
    ];
    await print(options.json, { policy: policy.source, valid: true, ...report }, () => [
      `${nameOf(policy)} is valid: ${counts.join(", ")}.`,
      ...(domains.length > 0 ? [`Domains within its reach: ${domains.join(", ")}.`] : []),
      ...warnings.map((warning) => `warning: ${warning}`),
    ]);
    return 0;
  } catch (error) {
    if (!(error instanceof CofferdamError)) throw error;
    await print(options.json, { valid: false, error: error.message }, () => error.message.split("\n"));
    return 1;
  }
}

export async function explain(words: string[], options: Options & TypedOptions & { after?: string }): Promise<void> {
  const policy = await load(options, here(options));
  const report = await explainActions(policy, await parseAction(words, options, policy), parseMarks(options.after));
  await print(options.json, { policy: policy.source, ...report }, () => [
    `${report.effect}, under ${nameOf(policy)}: ${report.reason}`,
    ...report.steps.flatMap(({ action, effect, reason, others, marks }) => [
      "",
      describeAction(action),
      ...indented(
        table([
          ["decides", effect, reason],
          ...others.map((other) => ["also", other.effect, other.reason]),
          ...marks.map((mark) => ["marks", "", `the run has then read what is ${mark}`]),
        ]),
      ),
    ]),
  ]);
}

/** The same action with the same result is one row. */
function folded(rows: { seq: number; count: number; cells: string[] }[]): string[] {
  const byText = new Map<string, (typeof rows)[number]>();
  for (const row of rows) {
    const known = byText.get(row.cells.join("\0"));
    if (known) known.count += row.count;
    else byText.set(row.cells.join("\0"), { ...row });
  }
  return [...byText.values()].flatMap(({ seq, count, cells: [what, why] }) => [
    `  #${seq} ${what}${count > 1 ? ` (${count} times)` : ""}`,
    `      ${why}`,
  ]);
}

export async function replay(reference: string, options: Options): Promise<void> {
  const { id } = findRun(reference);
  const [start] = readEvents(logPath(id));
  const text = (key: string) => (typeof start?.[key] === "string" ? start[key] : undefined);
  // The principal is the recorded run, whatever the policy calls its own.
  const identity = { agent: text("agent"), tenant: text("tenant"), task: text("task") };
  const policy = await load({ ...options, ...identity }, text("policy") ?? here(options));
  const report = await replayRun(policy, id);
  const { same, changes, unjudged, marks, dropped } = report;

  const section = (title: string, lines: string[]) => (lines.length > 0 ? ["", title, ...lines] : []);
  await print(options.json, { run: id, policy: policy.source, ...report }, () => [
    `Run ${id} under ${nameOf(policy)}: ${total(changes)} would change, ${same} would not, ${total(unjudged)} cannot be judged.`,
    ...section(
      "Would change:",
      folded(
        changes.map(({ action, was, now, reason, ...row }) => ({
          ...row,
          cells: [`${was} -> ${now}: ${action}`, reason],
        })),
      ),
    ),
    ...section(
      "Cannot be judged:",
      folded(unjudged.map(({ action, why, ...row }) => ({ ...row, cells: [action, why] }))),
    ),
    ...section("Marks:", indented(marks.map(({ seq, mark }) => `#${seq} ${mark}`))),
    ...section(
      "The run had rules that this policy lacks. If they came from flags, pass --allow or --preset:",
      indented(dropped),
    ),
    ...(changes.length > 0 ? ["", "After the first change, the workload might have done something else."] : []),
  ]);
}

export async function schema(): Promise<void> {
  await printVerbatim([CEDAR_SCHEMA.trimEnd()]);
}
