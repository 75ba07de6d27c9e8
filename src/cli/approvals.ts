import { describeAccount } from "../account.ts";
import { findId, notHeld } from "../authorization/approvals/answer.ts";
import type { ApprovalAnswer } from "../authorization/approvals/types.ts";
import { CofferdamError } from "../errors.ts";

import { allHeld, requireOwnTerminal, viewOf } from "./approver.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { printLines, toJson } from "./output.ts";

interface AnswerFlags extends ServerFlag {
  uses?: string;
  for?: string;
  reason?: string;
  json?: boolean;
}

export async function approvals(id: string | undefined, flags: ServerFlag & { json?: boolean; watch?: boolean }) {
  const whole = id !== undefined;
  if (flags.watch && whole)
    throw new CofferdamError("approval", "--watch takes no id", { fix: "Leave one of them out." });
  const operator = await operatorFor(flags);
  if (flags.watch) return (await import("./approvals-watch.ts")).watch(operator, flags.json);
  requireOwnTerminal([1]);
  const all = await allHeld(operator);
  const named =
    whole &&
    findId(
      id,
      all.map((approval) => approval.id),
    );
  if (whole && !named) throw notHeld(id);
  const held = all.filter((approval) => !whole || approval.id === named);
  if (flags.json) return printLines([toJson(held)]);
  const views = await Promise.all(held.map((approval) => viewOf(operator, approval, whole)));
  const shown = views.flatMap(({ lines }) => [...lines, ""]);
  await printLines(held.length > 0 ? [...shown, "Answer with: cofferdam approve|deny ID"] : ["Nothing is held."]);
}

function extent({ uses, for: span }: ApprovalAnswer): string {
  if (span === undefined && (uses ?? 1) === 1) return ", once";
  return `, and exactly the same again: ${[uses && `${uses} times in all`, span && `for ${span}`].filter(Boolean).join(", ")}`;
}

async function answer(reference: string, given: ApprovalAnswer, { json, server }: AnswerFlags): Promise<void> {
  // A server logs the key.
  const by = server === undefined ? describeAccount() : undefined;
  const { id, run, target } = await (await operatorFor({ server })).answer(reference, { ...given, by }, { via: "cli" });
  const line = given.approved ? `Approved ${target} in run ${run}${extent(given)}.` : `Denied ${target} in run ${run}.`;
  await printLines([json ? toJson({ id, run, target, ...given, by }) : line]);
}

export function approve(id: string, { json, server, uses, ...flags }: AnswerFlags): Promise<void> {
  requireOwnTerminal();
  // Not NaN, which JSON cannot carry.
  return answer(
    id,
    { approved: true, ...flags, uses: uses === undefined ? undefined : Number(uses) || 0 },
    { json, server },
  );
}

/** A denial that was asked for under false pretences does no harm, so any terminal will do. */
export function deny(id: string, flags: AnswerFlags): Promise<void> {
  return answer(id, { approved: false, reason: flags.reason }, flags);
}
