import { allowRemote } from "../sandbox/remote.ts";
import { findRun } from "../sandbox/runs.ts";
import { printable } from "../text.ts";
import { printLines, toJson } from "./output.ts";

export async function allow(reference: string, rule: string, { json }: { json?: boolean }): Promise<void> {
  const run = findRun(reference);
  await allowRemote(run, rule);
  await printLines([json ? toJson({ id: run.id, rule }) : `Run ${run.id} may now reach ${printable(rule)}.`]);
}
