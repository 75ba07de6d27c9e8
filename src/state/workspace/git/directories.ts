/** Sorts the changes in git directories into what `apply` takes, what it leaves out, and what means nothing. */
import { join, relative } from "node:path";
import { isWithin } from "../../../paths.ts";
import type { Plan } from "../apply/plan.ts";
import { MERGE_LIMIT } from "../baseline.ts";
import { readSmall, statOf } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { Session } from "../review/deltas.ts";
import type { Delta, State } from "../state.ts";
import { findRefChanges, isRefName, isRefValue, planRefs, type RefChange } from "./refs.ts";
import { findIndexChange, type IndexChange, planIndex } from "./staging.ts";

export const OBJECT =
  /(^|\/)(objects\/([0-9a-f]{2}\/[0-9a-f]{38,62}|pack\/pack-[0-9a-f]+\.(pack|idx|rev|promisor))|lfs\/objects\/[0-9a-f/]+)$/;
const TABLE = /^(shallow|reftable\/(tables\.list|[\w-]+\.(ref|log)))$/;
/** Git's notes to itself and its caches. */
const SCRATCH =
  /^((ORIG|FETCH)_HEAD|AUTO_MERGE|\w+_EDITMSG|gc\.(pid|log)|sharedindex\.\w+|info\/refs|description|.*\.(lock|sample))$|^(objects|lfs|rr-cache)\/(?!info\/(http-)?alternates)/;

export interface GitChanges {
  directory: string;
  /** New objects, and tables that are taken whole. */
  files: Delta[];
  logs: Delta[];
  refs: RefChange[];
  index?: IndexChange;
  /** The files behind `refs` and `index`. */
  sources: Delta[];
  leftOut: Delta[];
}

/** The innermost git directory at or above a path: a submodule's and a linked worktree's lie within their parent's. */
export function gitDirectoryOf(state: State, path: string, exists: (path: string) => boolean): string | undefined {
  const { common } = state.repository ?? {};
  const isInCommon = common && isWithin(path, common) && !isWithin(state.path, common);
  if (!isInCommon && !/\/\.git(\/|$)/i.test(path.slice(state.path.length))) return undefined;
  let directory = isInCommon
    ? common
    : (lineage(path, state.path).findLast((above) => /\/\.git$/i.test(above)) ?? path);
  for (const below of lineage(path, directory).reverse()) {
    if (!/^(modules|worktrees)(\/|$)/.test(below.slice(directory.length + 1))) break;
    if (below !== path && exists(join(below, "HEAD"))) directory = below;
  }
  return directory;
}

/** Whether the directory is a repository on both sides, or one that `git init` or `git clone` made inside. */
function isSound(directory: string, deltas: Map<string, Delta>): boolean {
  const [self, head] = [deltas.get(""), deltas.get("HEAD")];
  if (head && head.next.type !== "file") return false;
  if (self) return self.base.type === "absent" && directory.endsWith("/.git") && head !== undefined;
  return statOf(join(directory, "HEAD")) !== undefined;
}

/** Outside the workspace, the other working trees' HEADs and indexes are not this sandbox's to change. */
function isOurs({ path, repository }: State, directory: string, name: string): boolean {
  if (!repository || isWithin(directory, path) || isWithin(directory, repository.git)) return true;
  return directory === repository.common && !/^(HEAD|index|logs\/HEAD)$/.test(name);
}

export async function findGitChanges(session: Session, directory: string, all: Delta[]): Promise<GitChanges> {
  const deltas = new Map(all.map((delta) => [relative(directory, delta.path), delta]));
  const found: GitChanges = { directory, files: [], logs: [], refs: [], sources: [], leftOut: [] };
  const refFiles = new Map<string, Delta>();
  const sound = isSound(directory, deltas) && !session.state.replaced.some((path) => isWithin(directory, path));
  for (const [name, delta] of deltas) {
    const { base, next } = delta;
    if ([base, next].every(({ type }) => type === "directory" || type === "absent")) continue;
    const isPlain = next.type !== "symlink" && next.type !== "special" && !delta.inUse;
    if (OBJECT.test(name) && /^(objects|lfs)\//.test(name)) {
      // The host's objects are never replaced or deleted: a newer commit there may need them.
      if (base.type === "absent") (sound && isPlain ? found.files : found.leftOut).push(delta);
    } else if (SCRATCH.test(name)) {
    } else if (!sound || !isPlain || !isOurs(session.state, directory, name) || name.startsWith("refs/replace/")) {
      found.leftOut.push(delta);
    } else if (name === "packed-refs" || isRefName(name)) {
      refFiles.set(name, delta);
    } else if (name.startsWith("logs/") && isRefName(name.slice("logs/".length))) {
      await session.contents.load(next, MERGE_LIMIT);
      found.logs.push(delta);
    } else if (name === "index") {
      const index = await findIndexChange(session, directory, delta, deltas);
      if (!index) found.leftOut.push(delta);
      else if (index.names.length > 0) found.index = index;
      if (found.index) found.sources.push(delta);
    } else {
      (TABLE.test(name) ? found.files : found.leftOut).push(delta);
    }
  }
  for (const change of await findRefChanges(session, directory, refFiles)) {
    const delta = refFiles.get(change.name) ?? refFiles.get("packed-refs");
    if (isRefValue(change.next) && !change.name.startsWith("refs/replace/")) found.refs.push(change);
    else if (delta && !found.leftOut.includes(delta)) found.leftOut.push(delta);
  }
  if (found.refs.length > 0) found.sources = [...found.sources, ...refFiles.values()];
  return found;
}

/** A reflog is how lost commits are found again, so the host's lines stay. Only the stash is a list that may shrink. */
async function planLog({ contents }: Session, plan: Plan, { path, base, next }: Delta, refIsGone: boolean) {
  const status = plan.rely(path);
  const linesOf = (data: Buffer | undefined) => data?.toString("latin1").match(/.*\n/g) ?? [];
  const host = linesOf(readSmall(path, Number(status?.size ?? 0)));
  const before = linesOf(await contents.read(base, MERGE_LIMIT));
  const after = linesOf(await contents.read(next, MERGE_LIMIT));
  const [known, kept] = [new Set([...host, ...before]), new Set(after)];
  const dropped = new Set(refIsGone || path.endsWith("/refs/stash") ? before.filter((line) => !kept.has(line)) : []);
  const merged = [...host.filter((line) => !dropped.has(line)), ...after.filter((line) => !known.has(line))].join("");
  if (merged === host.join("")) return;
  if (merged) plan.put(path, { data: Buffer.from(merged, "latin1") });
  else plan.remove(path);
}

export async function planGit(session: Session, plan: Plan, changes: GitChanges): Promise<void> {
  const { directory, refs, index } = changes;
  if (!statOf(directory)) for (const name of ["objects", "refs"]) plan.makeDirectory(join(directory, name), 0o755);
  for (const delta of changes.files) {
    const isThere = OBJECT.test(delta.path) && statOf(delta.path);
    if (!isThere) await plan.take(delta, false);
  }
  const gone = new Set(refs.filter(({ next }) => !next).map(({ name }) => join(directory, "logs", name)));
  for (const delta of changes.logs) await planLog(session, plan, delta, gone.has(delta.path));
  planRefs(plan, directory, refs);
  if (index) planIndex(plan, directory, index);
  for (const name of [...refs.map((ref) => ref.name), "packed-refs", "index"]) {
    const lock = join(directory, `${name}.lock`);
    if (plan.touches(join(directory, name)) && statOf(lock)) plan.block(lock, "git is at work on the host");
  }
}
