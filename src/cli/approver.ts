/** What the commands that show and answer held actions share. */
import type { Approval } from "../authorization/approvals/types.ts";
import { CofferdamError } from "../errors.ts";
import type { Operator } from "../sandbox/control/operator.ts";
import { runDrawingOn } from "../sandbox/control/terminals.ts";
import { formatApproval } from "./approval-view.ts";
import { complain } from "./output.ts";

const told = new Set<string>();

/** Of every run, oldest first. */
export async function allHeld(operator: Operator) {
  const { held, silent } = await operator.approvals();
  for (const run of silent) {
    if (!told.has(run)) complain(`run ${run} does not reply, so what it holds is left out. Is it stopped?`);
    told.add(run);
  }
  return held;
}

export async function viewOf(operator: Operator, approval: Approval, whole = false) {
  const chain = await operator.chain(approval.run, approval.seq);
  const columns = process.stdout.isTTY ? Math.max(20, process.stdout.columns || 80) : Infinity;
  return formatApproval(approval, { whole, columns, chain });
}

export function requireOwnTerminal(descriptors = [0, 1, 2]): void {
  const run = runDrawingOn(descriptors);
  if (run === undefined) return;
  throw new CofferdamError("approval", `run ${run} can draw on this terminal, and so could forge what you see here`, {
    fix: "Open another terminal, and run there: cofferdam approvals --watch",
  });
}
