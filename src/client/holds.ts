/** Puts a remote run's held actions to the caller's `onApproval`. */
import type { Approval, ApprovalAnswer, ApprovalCallback } from "../authorization/approvals/types.ts";
import { messageOf } from "../errors.ts";

type Answer = (id: string, answer: ApprovalAnswer) => Promise<void>;

/** Gives the function that hears what is held now. */
export function consulting(callback: ApprovalCallback, answer: Answer): (held: Approval[]) => void {
  const open = new Map<string, AbortController>();

  async function consult(approval: Approval, signal: AbortSignal): Promise<void> {
    try {
      const given = await callback(structuredClone(approval), { signal });
      if (given === undefined || signal.aborted) return;
      await answer(approval.id, typeof given === "boolean" ? { approved: given } : given);
    } catch (error) {
      if (signal.aborted) return;
      // With a key that may not answer, it stays held, and is denied when its time is up.
      await answer(approval.id, { approved: false, reason: "the callback failed" }).catch(() =>
        process.emitWarning(`onApproval could not answer ${approval.id}: ${messageOf(error)}`, "CofferdamWarning"),
      );
    }
  }

  return (held) => {
    for (const [id, over] of open) {
      if (held.some((approval) => approval.id === id)) continue;
      open.delete(id);
      over.abort();
    }
    for (const approval of held.filter(({ id }) => !open.has(id))) {
      const over = new AbortController();
      open.set(approval.id, over);
      void consult(approval, over.signal);
    }
  };
}
