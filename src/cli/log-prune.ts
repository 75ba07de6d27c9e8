import { CofferdamError } from "../errors.ts";
import { parseDuration } from "../policy/units.ts";
import { inUse, lastWritten, removeRun, worthKeeping } from "../sandbox/runs/retention.ts";
import { findRun, runIds } from "../sandbox/runs/runs.ts";

import { printLines, toJson } from "./output.ts";

function chosen(references: string[], olderThan: string | undefined): string[] {
  if (references.length > 0 && olderThan === undefined) return [...new Set(references.map((one) => findRun(one).id))];
  const age = references.length === 0 ? parseDuration(olderThan ?? "") : undefined;
  if (age !== undefined) return runIds().filter((id) => lastWritten(id) <= Date.now() - age);
  throw new CofferdamError("log", "it is not clear which logs to delete", {
    fix: "Either name runs, or give an age with its unit: --older-than 90d",
  });
}

export async function prune(references: string[], flags: { olderThan?: string; dryRun?: boolean; json?: boolean }) {
  const isNamed = references.length > 0;
  const deleted: string[] = [];
  const kept: { id: string; reason: string }[] = [];
  for (const id of chosen(references, flags.olderThan)) {
    const reason = inUse(id) ?? (isNamed ? undefined : worthKeeping(id));
    if (reason) kept.push({ id, reason });
    else deleted.push(id);
    if (!reason && !flags.dryRun) await removeRun(id);
  }
  const lines = [
    ...kept.map(({ id, reason }) => `Kept run ${id}: ${reason}.`),
    ...deleted.map((id) => `${flags.dryRun ? "Would delete" : "Deleted"} the log of run ${id}.`),
  ];
  if (lines.length === 0) lines.push("No log is that old.");
  await printLines(flags.json ? [toJson({ deleted, kept, dryRun: flags.dryRun })] : lines);
  return isNamed && kept.length > 0 ? 1 : 0;
}
