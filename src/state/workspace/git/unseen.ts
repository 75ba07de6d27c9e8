/** Keeps git inside from taking a file that it cannot see for a deleted one. */
import { dirname, join, relative } from "node:path";
import { isWithin } from "../../../paths.ts";
import { encode, lineage } from "../names.ts";
import type { Masks } from "../secrets.ts";
import { formatIndex, readIndex, SKIP_WORKTREE } from "./index-file.ts";
import { hashOf, type Repository, repositoryAt } from "./layout.ts";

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
