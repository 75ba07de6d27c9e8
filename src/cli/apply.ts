import { constants } from "node:os";
import { type ApplyResult, ConflictError, type Workspace } from "../state/workspace/index.ts";
import { printable } from "../text.ts";
import { count, fromTyped, listChanges, listLeftOut, openWork, some } from "./changes.ts";
import { complain, toJson } from "./output.ts";

const CONFLICT = 1;
const MOST_LISTED = 50;
const NOTHING: ApplyResult = { applied: [], merged: [], kept: [], beside: [], leftOut: [], flagged: [] };

interface ApplyFlags {
  keepBoth?: boolean;
  json?: boolean;
}

function describe(
  { applied, merged, kept, beside, leftOut, flagged }: ApplyResult,
  workspace: string,
  id: string,
): string[] {
  const inConflict = new Set(kept);
  const written = applied.filter(({ path }) => !inConflict.has(path));
  const listed = listChanges(written.map(({ leftOut: _, ...change }) => change));
  const lines = listed.slice(0, MOST_LISTED).map((line) => `  ${line}`);
  lines.unshift(applied.length ? `Applied run ${id} to ${printable(workspace)}:` : `Run ${id} has nothing to apply.`);
  if (listed.length > MOST_LISTED) lines.push(`  and ${listed.length - MOST_LISTED} more`);
  if (merged.length > 0) lines.push(`Merged with the host's edits: ${some(merged)}`);
  if (kept.length > 0) lines.push(`In conflict, so the host's version stays: ${some(kept)}`);
  if (beside.length > 0) lines.push(`The sandbox's version is beside it: ${some(beside)}`);
  const warnings = flagged.slice(0, MOST_LISTED).map(({ commit, paths }) => {
    const what = paths.length > 0 ? `changes ${some(paths)}, which apply holds back` : "could not be examined";
    return `Commit ${commit.slice(0, 12)} ${what}. Read it before you check it out or push it: git show ${commit.slice(0, 12)}`;
  });
  if (flagged.length > MOST_LISTED) warnings.push(`So do ${count(flagged.length - MOST_LISTED, "more commit")}.`);
  return [...lines, ...listLeftOut(leftOut, workspace, id), ...warnings];
}

/** Reports on stderr unless told otherwise, since stdout in `run --apply` is the workload's. */
export async function applyAndReport(
  workspace: Workspace | undefined,
  id: string,
  paths: string[],
  { keepBoth, json }: ApplyFlags,
  output: NodeJS.WritableStream = process.stderr,
): Promise<number> {
  // A handler runs only before the host's files are touched or after they all are, so Ctrl-C cannot leave half.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(signal, () => process.exit(128 + constants.signals[signal]));
  }
  try {
    const result = (await workspace?.apply(paths, { keepBoth })) ?? NOTHING;
    const lines = json ? [toJson({ run: id, ...result, conflicts: [] })] : describe(result, workspace?.path ?? "/", id);
    output.write(`${lines.join("\n")}\n`);
    return 0;
  } catch (error) {
    if (!(error instanceof ConflictError)) throw error;
    if (json) output.write(`${toJson({ run: id, ...NOTHING, conflicts: error.conflicts })}\n`);
    else complain(error.message);
    return CONFLICT;
  }
}

export async function apply(run: string, paths: string[], flags: ApplyFlags): Promise<number> {
  const { id, workspace } = openWork(run);
  return applyAndReport(workspace, id, fromTyped(workspace?.path ?? "/", paths), flags, process.stdout);
}
