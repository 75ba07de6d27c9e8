/** What the commands that show and answer held actions share. */
import { CofferdamError } from "../errors.ts";
import type { Operator } from "../sandbox/control/operator.ts";
import { runDrawingOn } from "../sandbox/control/terminals.ts";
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

export const columns = () => (process.stdout.isTTY ? Math.max(20, process.stdout.columns || 80) : Infinity);

export function requireOwnTerminal(descriptors = [0, 1, 2]): void {
  const run = runDrawingOn(descriptors);
  if (run === undefined) return;
  throw new CofferdamError("approval", `run ${run} can draw on this terminal, and so could forge what you see here`, {
    fix: "Open another terminal, and run there: cofferdam approvals --watch",
  });
}
