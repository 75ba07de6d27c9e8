/** Keeps git inside from taking a file that it cannot see for a deleted one. */
import { dirname, join, relative } from "node:path";
import { encode } from "../../../bytes.ts";
import { isWithin } from "../../../paths.ts";
import { namesIn, readSmall } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { Masks } from "../start/secrets.ts";
import { formatIndex, INDEX_LIMIT, readIndex, SKIP_WORKTREE } from "./index-file.ts";
import { hashOf, type Repository, repositoryAt } from "./layout.ts";

/** As a file, which a NUL ends, or as a directory. */
function holdsName(index: Buffer, name: string): boolean {
  for (let at = index.indexOf(name, 0, "latin1"); at >= 0; at = index.indexOf(name, at + 1, "latin1")) {
    if (index[at + name.length] === 0 || index[at + name.length] === 0x2f) return true;
  }
  return false;
}

/** Most secrets are untracked, and searching a large index is far quicker than parsing it. Version 4 abridges names. */
function mayTrack(git: string, names: Set<string>): boolean {
  const data = readSmall(join(git, "index"), INDEX_LIMIT);
  if (data?.[7] === 4 || namesIn(git).some((name) => name.startsWith("sharedindex."))) return true;
  return data !== undefined && [...names].some((name) => holdsName(data, name));
}

/** Stand-ins for each index that tracks a masked file or one outside the workspace, with those marked skip-worktree. */
export function maskIndexes(workspace: string, masks: Masks, main: Repository | undefined): Masks {
  const repositories = new Map(main ? [[main.top, main]] : []);
  for (const directory of new Set([...masks.keys()].flatMap((path) => lineage(dirname(path), workspace)))) {
    const nested = isWithin(directory, workspace) && repositoryAt(directory);
    if (nested) repositories.set(directory, nested);
  }
  const indexes: Masks = new Map();
  for (const { top, git } of repositories.values()) {
    const nameOf = (path: string) => encode(relative(top, path)).toString("latin1");
    const masked = new Set([...masks.keys()].map(nameOf));
    const prefix = isWithin(top, workspace) ? "" : `${nameOf(workspace)}/`;
    if (!prefix && !mayTrack(git, masked)) continue;
    const hash = hashOf(git);
    const entries = readIndex(git, hash) ?? [];
    const unseen = entries.filter(
      ({ name }) => !name.startsWith(prefix) || lineage(name, "").some((part) => masked.has(part)),
    );
    for (const entry of unseen) entry.extended |= SKIP_WORKTREE;
    if (unseen.length > 0) indexes.set(join(git, "index"), formatIndex(entries, hash));
  }
  return indexes;
}
