/** Finds the repository that a workspace belongs to. Its pointers may have come from anyone, so each is checked. */
import { existsSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { decode, encode } from "../../../bytes.ts";
import { isWithin } from "../../../paths.ts";
import { printable, shellWord } from "../../../text.ts";
import { readable, statOf } from "../files.ts";
import { lineage } from "../lineage.ts";
import { isWholeHome, objectionTo, realOf } from "../start/places.ts";
import type { State } from "../state.ts";
import { type HashName, readIndex } from "./index-file.ts";

export interface Repository {
  /** The top of the working tree: the workspace, or a directory above it. */
  top: string;
  /** Holds HEAD and the index. */
  git: string;
  /** Holds objects and refs. It differs from `git` in a linked worktree. */
  common: string;
  /** The user's own ignore file. */
  excludes?: string;
  /** The workspace lies below `top` and has tracked files, so the ignore rules above it hold. */
  encloses?: true;
}

export interface Layout {
  repository?: Repository;
  /** What git needs from outside the workspace. */
  roots: State["roots"];
  notes: string[];
  /** With `outsideHistory`, there would be more. */
  withheld?: true;
}

const textOf = (path: string) => decode(readable(path) ?? Buffer.of()).trim();
const follow = (from: string, pointer: string) => realOf(resolve(from, pointer));

function setting(directory: string, name: string): string | undefined {
  const text = `${textOf(`${directory}/config.worktree`)}\n${textOf(`${directory}/config`)}`;
  return new RegExp(`^[ \\t]*${name}[ \\t]*=[ \\t]*"?([^"\\r\\n]*)`, "im").exec(text)?.[1]?.trim();
}

export const commonOf = (git: string) => follow(git, textOf(`${git}/commondir`));

export const hashOf = (git: string): HashName =>
  setting(commonOf(git), "objectformat") === "sha256" ? "sha256" : "sha1";

/** The repository whose working tree starts at `top`. */
export function repositoryAt(top: string): Repository | undefined {
  const entry = realOf(join(top, ".git"));
  const pointer = /^gitdir: (.+)/.exec(textOf(entry))?.[1];
  const git = pointer ? follow(top, pointer) : entry;
  return existsSync(encode(`${git}/HEAD`)) ? { top, git, common: commonOf(git) } : undefined;
}

/** Without this, a `.git` file in a downloaded archive could open any repository on the machine. */
function pointsBack({ top, git, common }: Repository): boolean {
  const entry = join(top, ".git");
  if (git !== common) {
    return dirname(git) === join(common, "worktrees") && follow(git, textOf(`${git}/gitdir`)) === entry;
  }
  if (git === entry) return true;
  const worktree = setting(git, "worktree");
  if (worktree) return follow(git, worktree) === top;
  if (basename(git) === ".git" || setting(git, "bare") === "true") return false;
  // `--separate-git-dir` leaves no pointer. But an archive can forge neither a birth time nor an inode number.
  const apart = (statOf(entry)?.ctimeMs ?? 0n) - (statOf(git)?.birthtimeMs ?? 0n);
  if (apart > -100n && apart < 100n) return true;
  return (readIndex(git, hashOf(git)) ?? []).some(({ name, stat }) => {
    const status = statOf(join(top, decode(Buffer.from(name, "latin1"))));
    return status && Number(status.ino & 0xffffffffn) === stat.readUInt32BE(20);
  });
}

function tracksAnythingIn(workspace: string, { top, git }: Repository): boolean {
  const prefix = encode(`${relative(top, workspace)}/`).toString("latin1");
  return (readIndex(git, hashOf(git)) ?? []).some(({ name }) => name.startsWith(prefix));
}

function alternatesOf(objects: string, found = new Set<string>()): Set<string> {
  for (const line of textOf(`${objects}/info/alternates`).split("\n")) {
    const store = follow(objects, line);
    const isStore = basename(store) === "objects" && existsSync(join(store, "../HEAD")) && !objectionTo(store);
    if (line && isStore && !found.has(store)) alternatesOf(store, found.add(store));
  }
  return found;
}

/** Only a repository that lies wholly in the workspace, and none of the objects that it borrows. */
export function ownLayout(top: string): Layout {
  const git = join(top, ".git");
  const isOwn = statOf(git)?.isDirectory() && !statOf(join(git, "commondir"));
  return { repository: isOwn ? repositoryAt(top) : undefined, roots: [], notes: [] };
}

/** History from outside holds files from outside, so only `outsideHistory` shows it. */
export function findLayout(workspace: string, outsideHistory = false): Layout {
  const top = lineage(workspace).find((directory) => existsSync(join(directory, ".git")));
  const repository = top ? repositoryAt(top) : undefined;
  if (!repository) return { roots: [], notes: [] };
  const { git, common } = repository;
  const without = (reason: string) => ({ repository, roots: [], notes: [`git will not work inside: ${reason}`] });
  const roots: Layout["roots"] = [];
  const notes: string[] = [];
  if (top !== workspace) {
    // A scratch directory is no part of the repository above it, and a home's repository is private.
    if (isWholeHome(repository.top) || !tracksAnythingIn(workspace, repository)) {
      return { repository, roots, notes };
    }
    repository.encloses = true;
    const above = printable(repository.top);
    if (!outsideHistory) return { ...without(`its repository, ${above}, is above the workspace`), withheld: true };
    notes.push(`git inside can read the whole history of ${above}`);
  }
  if (!isWithin(common, workspace)) {
    const objection = isWithin(workspace, common) ? "it holds the workspace" : objectionTo(common)?.reason;
    if (objection) return without(`${printable(common)} stays outside, because ${objection}`);
    if (!pointsBack(repository)) {
      const fix = git === common ? `git config core.worktree ${shellWord(repository.top)}` : "git worktree repair";
      return without(`${printable(git)} does not point back at the workspace. If it should, run: ${fix}`);
    }
    roots.push({ path: common });
  }
  for (const path of alternatesOf(join(common, "objects"))) {
    if ([workspace, common].some((root) => isWithin(path, root) || isWithin(root, path))) continue;
    if (!outsideHistory) {
      notes.push(`git may not work inside: this repository borrows objects from ${printable(path)}`);
      return { repository, roots, notes, withheld: true };
    }
    roots.push({ path, borrowed: true });
    notes.push(`git inside can read the objects that this repository borrows from ${printable(path)}`);
  }
  return { repository, roots, notes };
}
