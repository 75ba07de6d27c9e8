/** `--continue`: lays an ended run's unapplied work into a new run's upper layers, with the bases that it had. */
import { chmodSync, closeSync, lchownSync, linkSync, mkdirSync, openSync, statSync, symlinkSync } from "node:fs";
import { dirname, relative } from "node:path";
import { encode, toFields } from "../../../bytes.ts";
import { CofferdamError } from "../../../errors.ts";
import { isWithin } from "../../../paths.ts";
import { printable, shellWord } from "../../../text.ts";
import { settleJournal } from "../apply/recovery.ts";
import { Contents } from "../contents.ts";
import { at, breathe, isRoot, statOf } from "../files.ts";
import { helper, withLock } from "../helper.ts";
import { byPath, lineage } from "../lineage.ts";
import { Review } from "../review/review.ts";
import { ABSENT, type Delta, type FileVersion, hasState, type State, upperOf, writeState } from "../state.ts";

const refusal = (reason: string, fix: string) =>
  new CofferdamError("workspace", `cannot continue that run: ${printable(reason)}`, { fix });

/** Git's scratch files and an index that was only refreshed would stand in front of the host's newer ones. */
function unapplied(old: Review): Delta[] {
  const inGit = old.gits.flatMap((git) => [...git.files, ...git.logs, ...git.sources, ...git.leftOut]);
  const inTree = [...old.items.flatMap((item) => item.delta ?? []), ...old.implied];
  const skeleton = [...old.deltas.values()].filter(
    ({ path, next }) => next.type === "directory" && old.gits.some((git) => isWithin(path, git.directory)),
  );
  return [...new Set([...inTree, ...inGit, ...skeleton])].sort(byPath);
}

function check(old: Review, state: State, deltas: Delta[]): void {
  const { path, ended, heir } = old.state;
  if (path !== state.path) throw refusal(`its workspace is ${path}`, `Pass --workspace ${shellWord(path)}`);
  if (!ended || (heir && hasState(heir))) throw refusal("its work is in use by a live run", "Wait for that to end.");
  for (const delta of deltas) {
    if (!state.roots.some((root) => isWithin(delta.path, root.path))) {
      const fix = state.repository?.encloses ? "Pass --outside-history" : "Apply or discard it.";
      throw refusal(`it changed ${delta.path}, which is no longer part of the workspace`, fix);
    }
    const isSecret = lineage(delta.path).some((above) => state.hidden.includes(above));
    if (isSecret && delta.base.type === "file" && delta.next.type === "file" && !old.baseline.isHidden(delta.path)) {
      const name = relative(path, delta.path);
      throw refusal(`it edited ${name}, which this run would hide`, `Pass --reveal ${shellWord(name)}`);
    }
  }
}

/** A link costs no space, and keeps the time that build tools go by. */
async function carryFile(old: Review, version: FileVersion, place: Buffer): Promise<void> {
  try {
    if (!version.hash) return at(version.source, (source) => linkSync(source, place));
  } catch {
    // The workload may have closed a directory above it, which a copy gets past.
  }
  const fd = openSync(place, "wx");
  const copied = await old.contents.copy(version, fd).finally(() => closeSync(fd));
  if (!copied) throw refusal(`${version.source} is gone`, "Apply or discard it.");
  chmodSync(place, version.mode);
}

async function carry(old: Review, directory: string, state: State, deltas: Delta[], owner: number): Promise<void> {
  const contents = new Contents(directory);
  const carried = new Map(deltas.map((delta) => [delta.path, delta]));
  const made = new Set<string>();
  const whiteouts: string[] = [];
  const own = (place: Buffer) => isRoot() && lchownSync(place, owner, owner);
  for (const { path, base, next } of deltas) {
    await breathe();
    const isOurs = base.type === "file" && !base.changed;
    state.bases[path] ??= isOurs ? ((await contents.keep(base)) ?? { type: "lost" }) : base;
    // What the host has since put in a deleted directory is not the sandbox's to delete.
    if (base.type === "directory") {
      for (const child of old.baseline.childrenOf(path)) if (!carried.has(child)) state.bases[child] = ABSENT;
    }

    const n = state.roots.findIndex((root) => isWithin(path, root.path));
    const root = state.roots[n]?.path ?? "";
    const inUpper = (shown: string) => upperOf(directory, n) + shown.slice(root.length);
    const above = lineage(dirname(path), root).reverse();
    if (above.some((parent) => (carried.get(parent)?.next.type ?? "directory") !== "directory")) continue;
    for (const parent of next.type === "directory" ? [...above, path] : above) {
      if (made.has(parent)) continue;
      const version = old.deltas.get(parent)?.next;
      const mode = version?.type === "directory" ? version.mode : Number(statOf(parent)?.mode ?? 0o755);
      mkdirSync(encode(inUpper(parent)));
      own(encode(inUpper(parent)));
      chmodSync(encode(inUpper(parent)), (mode & 0o777) | 0o700);
      made.add(parent);
    }
    const place = encode(inUpper(path));
    if (next.type === "absent") whiteouts.push(inUpper(path));
    if (next.type === "symlink") symlinkSync(encode(next.target), place);
    if (next.type === "file") await carryFile(old, next, place);
    if (next.type === "symlink" || next.type === "file") own(place);
  }
  if (whiteouts.length > 0) await helper("carry deletions over", ["whiteout"], toFields(whiteouts));
}

export async function inherit(directory: string, state: State, from: string, exactly = false): Promise<void> {
  if (!hasState(from)) return;
  await withLock(from, async () => {
    await settleJournal(from);
    const old = await Review.of(from);
    const deltas = (exactly ? [...old.deltas.values()] : unapplied(old)).filter(({ next }) => next.type !== "special");
    check(old, state, deltas);
    // The tree gives these another owner if the tenant differs.
    await carry(old, directory, state, deltas, statSync(upperOf(from, 0)).uid);
    // Refs are compared with the packed ones of the time when the first run began.
    for (const { directory: git, refs } of old.gits) {
      const base = refs.length > 0 && (await old.baseline.of(`${git}/packed-refs`));
      const kept = base && base.type === "file" ? await new Contents(directory).keep(base) : base;
      if (kept) state.bases[`${git}/packed-refs`] ??= kept;
    }
    state.protect = [...new Set([...state.protect, ...old.state.protect])];
    state.replaced = old.state.replaced;
    state.from = from;
    writeState(directory, state);
    writeState(from, { ...old.state, heir: directory });
  });
}
