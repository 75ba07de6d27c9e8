import { constants } from "node:os";
import type { ApplyResult } from "../state/workspace/index.ts";
import { printable } from "../text.ts";
import { fromTyped, listChanges, listLeftOut, someFiles } from "./changes.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, count, toJson } from "./output.ts";

const CONFLICT = 1;
const MOST_LISTED = 50;

interface ApplyFlags extends ServerFlag {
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
  lines.unshift(applied.length ? `Applied run ${id} to ${workspace}:` : `Run ${id} has nothing to apply.`);
  if (listed.length > MOST_LISTED) lines.push(`  and ${listed.length - MOST_LISTED} more`);
  if (merged.length > 0) lines.push(`Merged with the host's edits: ${someFiles(merged)}`);
  if (kept.length > 0) lines.push(`In conflict, so the host's version stays: ${someFiles(kept)}`);
  if (beside.length > 0) lines.push(`The sandbox's version is beside it: ${someFiles(beside)}`);
  const warnings = flagged.slice(0, MOST_LISTED).map(({ commit, paths }) => {
    const what = paths.length > 0 ? `changes ${someFiles(paths)}, which apply holds back` : "could not be examined";
    return `Commit ${commit.slice(0, 12)} ${what}. Read it before you check it out or push it: git show ${commit.slice(0, 12)}`;
  });
  if (flagged.length > MOST_LISTED) warnings.push(`So do ${count(flagged.length - MOST_LISTED, "more commit")}.`);
  return [...lines, ...listLeftOut(leftOut, workspace, id), ...warnings];
}

/** `run --apply` has it report on stderr, since stdout there is the workload's. */
export async function apply(
  reference: string,
  typed: string[],
  { keepBoth, json, server }: ApplyFlags,
  output: NodeJS.WritableStream = process.stdout,
): Promise<number> {
  const operator = await operatorFor({ server });
  const { run, paths } = await fromTyped(operator, reference, typed);
  // A handler runs only before the host's files are touched or after they all are, so Ctrl-C cannot leave half.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(signal, () => process.exit(128 + constants.signals[signal]));
  }
  const { workspace = "/", problem, canKeepBoth: _, ...result } = await operator.apply(run, { paths, keepBoth });
  if (json) output.write(`${toJson(result)}\n`);
  else if (problem) complain(problem);
  else output.write(`${describe(result, workspace, result.run).map(printable).join("\n")}\n`);
  return problem ? CONFLICT : 0;
}
