/** Brings a run's changes to the host. */
import { randomUUID } from "node:crypto";
import { dirname, join, relative } from "node:path";
import { isWithin } from "../../../paths.ts";
import { applyFailure, ConflictError } from "../errors.ts";
import { breathe, statOf } from "../files.ts";
import { type GitChanges, planGit } from "../git/directories.ts";
import { commonOf } from "../git/layout.ts";
import { ObjectStore } from "../git/objects.ts";
import { hostTips } from "../git/refs.ts";
import { withLock } from "../helper.ts";
import { lineage } from "../lineage.ts";
import type { Item, Review } from "../review/review.ts";
import { type Delta, dropState, type State, writeState } from "../state.ts";
import type { ApplyOptions, ApplyResult, FlaggedCommit } from "../types.ts";
import { guarded } from "./guard.ts";
import { type Journal, Overtaken, performAll, recover, writeJournal } from "./journal.ts";
import { Plan } from "./plan.ts";
import { announce } from "./recovery.ts";
import { select } from "./select.ts";
import { unshown } from "./shown.ts";
import { chooseStages, stage } from "./stage.ts";

/** A ref is worthless without its objects, so a git directory goes whole. A new file may need an old one out of its way. */
function withPrerequisites(review: Review, chosen: Item[]): Item[] {
  const needed = new Set(chosen.flatMap(({ path }) => lineage(path, review.state.path)));
  const own = new Map(chosen.map((item) => [item.path, item]));
  const { repository } = review.state;
  const storeOf = ({ git }: Item) => (git && git.directory === repository?.git ? repository.common : git?.directory);
  const stores = new Set(chosen.map(storeOf));
  return review.items.flatMap((item) => {
    const isNeeded = item.git
      ? stores.has(storeOf(item))
      : item.delta?.next.type === "directory" && needed.has(item.path);
    return own.get(item.path) ?? (isNeeded && !item.change.leftOut ? item : []);
  });
}

/** A new directory comes with the first thing in it, and a deleted one goes with the last. */
function impliedBy(review: Review, taken: Item[]): Delta[] {
  const above = (items: Item[]) => new Set(items.flatMap(({ path }) => lineage(dirname(path), review.state.path)));
  const paths = new Set(taken.map((item) => item.path));
  const [touched, waiting] = [above(taken), above(review.items.filter((item) => !paths.has(item.path)))];
  return review.implied.filter(
    ({ path, next }) => touched.has(path) && (next.type === "directory" || !waiting.has(path)),
  );
}

/** A live sandbox goes on writing, so what is applied, and becomes the next base, is a copy. False if it has vanished. */
async function holdStill({ state, contents }: Review, delta: Delta): Promise<boolean> {
  if (state.ended || delta.next.type !== "file") return true;
  const kept = await contents.keep(delta.next);
  if (kept) delta.next = kept;
  return kept !== undefined;
}

function settled(state: State, deltas: Delta[], journal: string): State {
  const [bases, ended, applied] = [{ ...state.bases }, state.ended && { ...state.ended }, new Set(state.applied)];
  for (const { path, next } of deltas) {
    bases[path] = next;
    if (ended) delete ended[path];
    else applied.add(path);
  }
  return { ...state, bases, ended, applied: [...applied], journal };
}

async function commit(review: Review, plan: Plan, deltas: Delta[], isAll: boolean): Promise<void> {
  const { directory, state, baseline } = review;
  // Undoing gives files new change times, after which only a hash shows that they are still the base.
  for (const { path, base } of deltas) await baseline.pin(path, base, false);
  writeState(directory, state, true);
  const id = randomUUID();
  const stages = chooseStages(review, plan, id);
  const journal: Journal = { version: 1, id, stages: [...new Set(stages.values())], steps: [] };
  announce(directory, true);
  writeJournal(directory, journal);
  try {
    journal.steps = await stage(review, plan, journal, stages);
    writeJournal(directory, journal);
    for (const [path, status] of plan.seen) {
      if (!status?.isDirectory() && statOf(path)?.ctimeNs !== status?.ctimeNs) throw new Overtaken(path);
    }
    performAll(journal);
    const next = settled(state, deltas, id);
    if (isAll) dropState(directory, true);
    else writeState(directory, next, true);
    Object.assign(state, next);
  } finally {
    recover(directory);
  }
  review.sweep();
}

async function flag(review: Review, git: GitChanges, known: string[]): Promise<FlaggedCommit[]> {
  const { path: workspace, repository } = review.state;
  const tips = git.refs.flatMap(({ next }) => (next && !next.startsWith("ref:") ? [next] : []));
  if (tips.length === 0) return [];
  const touched = await new ObjectStore(review.directory, workspace, git.directory).touched(tips, known);
  if (!touched) return tips.map((tip) => ({ commit: tip, paths: [] }));
  const top = repository && [repository.git, repository.common].includes(git.directory) ? repository.top : workspace;
  const isHeld = (path: string) => !isWithin(path, workspace) || review.held(path) || review.baseline.isHidden(path);
  return [...touched]
    .map(([id, paths]) => ({ commit: id, paths: paths.filter((path) => isHeld(join(top, path))) }))
    .filter(({ paths }) => paths.length > 0);
}

async function applyLocked(review: Review, paths: string[], options: ApplyOptions): Promise<ApplyResult> {
  const selected = select(review, paths);
  const plan = new Plan(review, options.keepBoth ?? false);
  // The sandbox never saw the host's file, so its own can only go beside it.
  const isClash = ({ change }: Item) => change.leftOut === "hidden" && paths.includes(change.path);
  const taken: Item[] = [];
  for (const item of withPrerequisites(
    review,
    selected.filter((one) => !one.change.leftOut || isClash(one)),
  )) {
    await breathe();
    const { path, delta, change } = item;
    if (delta && !(await holdStill(review, delta))) continue;
    taken.push(item);
    if (!delta) continue;
    if (!change.leftOut) await plan.take(delta, true);
    else
      plan.conflict(path, "the host's file was hidden", delta.next.type === "file" ? { file: delta.next } : undefined);
  }
  for (const path of options.shown ? await unshown(review, taken, options.shown) : [])
    plan.block(path, "the sandbox has changed it since it was shown");
  const implied = impliedBy(review, taken);
  for (const { path, next } of implied)
    if (next.type === "absent" && plan.rely(path)?.isDirectory()) plan.prunings.add(path);
  const gits = review.gits.filter((git) => taken.some((item) => item.git === git));
  const gitDeltas = gits.flatMap((git) => [...git.files, ...git.logs, ...git.sources]);
  for (const delta of gitDeltas) {
    if (!(await holdStill(review, delta))) plan.block(delta.path, "git is at work in the sandbox");
  }
  for (const git of gits) await planGit(review, plan, git);
  plan.complete((path) => {
    const next = review.deltas.get(path)?.next;
    return next?.type === "directory" ? next.mode : 0o775;
  });
  if (plan.conflicts.length > 0) throw new ConflictError(review.state.path, plan.conflicts, !plan.blocked);

  const known = gits.map((git) => [...hostTips(commonOf(git.directory)), ...hostTips(git.directory)]);
  const made = [...plan.directories.keys()].flatMap((path) => review.deltas.get(path) ?? []);
  const deltas = [...taken.flatMap((item) => item.delta ?? []), ...implied, ...made, ...gitDeltas];
  const isAll = review.state.ended !== undefined && taken.length === review.changes.length;
  if (taken.length > 0) await guarded(review.directory, () => commit(review, plan, deltas, isAll));
  const flagged = await Promise.all(gits.map((git, n) => flag(review, git, known[n] ?? [])));
  const shorten = (path: string) => relative(review.state.path, path);
  const done = new Set(taken.map((item) => item.path));
  return {
    applied: taken.map((item) => item.change),
    merged: plan.merged.map(shorten),
    kept: [...plan.kept].map(shorten),
    beside: plan.beside.map(shorten),
    leftOut: selected.filter((item) => item.change.leftOut && !done.has(item.path)).map((item) => item.change),
    flagged: flagged.flat(),
  };
}

/** Two runs of one workspace apply in turn. */
export async function apply(review: Review, paths: string[], options: ApplyOptions): Promise<ApplyResult> {
  try {
    return await withLock(review.state.path, () => applyLocked(review, paths, options));
  } catch (error) {
    if (!(error instanceof Overtaken)) throw applyFailure(review, error);
    throw new ConflictError(review.state.path, [{ path: error.path, reason: error.message }], false);
  }
}
