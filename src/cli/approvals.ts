import type { ApprovalAnswer } from "../authorization/approvals/types.ts";
import { CofferdamError } from "../errors.ts";
import { answerApproval, findApproval, listApprovals } from "../sandbox/approvals.ts";
import { printable } from "../text.ts";
import { formatApproval } from "./approval-view.ts";
import { columns, EVERY_RUN, requireOwnTerminal, whoAnswers } from "./approver.ts";
import { printLines, toJson } from "./output.ts";

interface AnswerFlags {
  uses?: string;
  for?: string;
  reason?: string;
  json?: boolean;
}

export async function approvals(id: string | undefined, flags: { json?: boolean; watch?: boolean }): Promise<void> {
  const whole = id !== undefined;
  if (flags.watch && whole)
    throw new CofferdamError("approval", "--watch takes no id", { fix: "Leave one of them out." });
  if (flags.watch) return (await import("./approvals-watch.ts")).watch(flags.json);
  requireOwnTerminal([1]);
  const held = whole ? [await findApproval(id, EVERY_RUN)] : await listApprovals(EVERY_RUN);
  if (flags.json) return printLines([toJson(held)]);
  const shown = held.flatMap((approval) => [...formatApproval(approval, { whole, columns: columns() }).lines, ""]);
  await printLines(held.length > 0 ? [...shown, "Answer with: cofferdam approve|deny ID"] : ["Nothing is held."]);
}

function extent({ uses, for: span }: ApprovalAnswer): string {
  if (span === undefined && (uses ?? 1) === 1) return ", once";
  return `, and exactly the same again: ${[uses && `${uses} times in all`, span && `for ${span}`].filter(Boolean).join(", ")}`;
}

async function answer(reference: string, given: ApprovalAnswer, json?: boolean): Promise<void> {
  const by = whoAnswers();
  const { id, run, target } = await answerApproval(reference, { ...given, by }, { ...EVERY_RUN, via: "cli" });
  const line = given.approved ? `Approved ${target} in run ${run}${extent(given)}.` : `Denied ${target} in run ${run}.`;
  await printLines([json ? toJson({ id, run, target, ...given, by }) : printable(line)]);
}

export function approve(id: string, { json, uses, ...flags }: AnswerFlags): Promise<void> {
  requireOwnTerminal();
  // Not NaN, which JSON cannot carry.
  return answer(id, { approved: true, ...flags, uses: uses === undefined ? undefined : Number(uses) || 0 }, json);
}

/** A denial that was asked for under false pretences does no harm, so any terminal will do. */
export function deny(id: string, { json, reason }: AnswerFlags): Promise<void> {
  return answer(id, { approved: false, reason }, json);
}
