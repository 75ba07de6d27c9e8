import type { ApprovalAnswer } from "../authorization/approvals/types.ts";
import { answerApproval, findApproval, listApprovals } from "../sandbox/approvals.ts";
import { printable } from "../text.ts";
import { formatApproval } from "./approval-view.ts";
import { complain, printLines, toJson } from "./output.ts";

interface AnswerFlags {
  uses?: string;
  for?: string;
  reason?: string;
  json?: boolean;
}

const scope = { onSilent: (run: string) => complain(`run ${run} does not reply, so what it holds is left out`) };

export async function approvals(id: string | undefined, { json }: { json?: boolean }): Promise<void> {
  const held = id === undefined ? await listApprovals(scope) : [await findApproval(id, scope)];
  if (json) return printLines([toJson(held)]);
  const shown = held.flatMap((approval) => [...formatApproval(approval, { whole: id !== undefined }), ""]);
  await printLines(held.length > 0 ? [...shown, "Answer with: cofferdam approve|deny ID"] : ["Nothing is held."]);
}

async function answer(reference: string, given: ApprovalAnswer, json?: boolean): Promise<void> {
  const by = `uid ${process.getuid?.()}`;
  const { id, run, target } = await answerApproval(reference, { ...given, by }, { ...scope, via: "cli" });
  const line = `${given.approved ? "Approved" : "Denied"} ${printable(target)} in run ${run}.`;
  await printLines([json ? toJson({ id, run, target, ...given, by }) : line]);
}

export function approve(id: string, { json, uses, ...flags }: AnswerFlags): Promise<void> {
  return answer(id, { approved: true, ...flags, uses: uses === undefined ? undefined : Number(uses) }, json);
}

export function deny(id: string, { json, reason }: AnswerFlags): Promise<void> {
  return answer(id, { approved: false, reason }, json);
}
