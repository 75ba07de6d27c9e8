/** Git reads again every file whose owner is not the one in the index, and inside, the workspace has another. */
import { statSync } from "node:fs";
import { join } from "node:path";
import { readSmall, statOf } from "../files.ts";
import { changeOwner, INDEX_LIMIT } from "./index-file.ts";
import { hashOf } from "./layout.ts";

/** The index in `git`, or its `standIn`, with the workspace's owner as `id`. Undefined where there is nothing to gain. */
function withOwner(id: number, workspace: string, git: string, standIn?: Buffer): Buffer | undefined {
  const owner = statSync(workspace);
  if (owner.uid === id && owner.gid === id) return undefined;
  const data = standIn ? Buffer.from(standIn) : readSmall(join(git, "index"), INDEX_LIMIT);
  return data && changeOwner(data, hashOf(git), owner, id);
}

/** `withOwner`, worked out while the walk runs. That result is kept unless the index has been replaced, or has a stand-in. */
export function prepareOwner(id: number, workspace: string, git: string): (standIn?: Buffer) => Buffer | undefined {
  // Git replaces its index by renaming a new file over it.
  const version = () => {
    const status = statOf(join(git, "index"));
    return `${status?.ino} ${status?.ctimeNs} ${status?.size}`;
  };
  const [before, early] = [version(), withOwner(id, workspace, git)];
  return (standIn) => (!standIn && version() === before ? early : withOwner(id, workspace, git, standIn));
}
