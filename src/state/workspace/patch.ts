/** The patch of a run's changes to the working tree. */
import { relative } from "node:path";
import { hostVersion } from "./contents.ts";
import { statOf } from "./files.ts";
import { hashOf } from "./git/layout.ts";
import { formatFile, type Side } from "./patch-format.ts";
import type { Review } from "./review.ts";
import { select } from "./select.ts";
import type { Version } from "./state.ts";
import type { DiffOptions, Patch } from "./types.ts";

const PATCH_LIMIT = 256 << 20;

/** Undefined where there is no file, or its content is gone. */
async function sideOf({ contents }: Review, version: Version): Promise<Side | undefined> {
  const data = await contents.read(version, PATCH_LIMIT);
  if (version.type === "symlink") return { mode: "120000", data };
  if (version.type !== "file" || (!data && version.size <= PATCH_LIMIT)) return undefined;
  return { mode: version.mode & 0o100 ? "100755" : "100644", data };
}

export async function makePatch(review: Review, paths: string[], { binary = true }: DiffOptions): Promise<Patch> {
  const parts: string[] = [];
  const { repository, path: workspace } = review.state;
  const hash = repository ? hashOf(repository.git) : "sha1";
  const items = select(review, paths);
  for (const { path, change, delta } of items) {
    // Held files are the ones that most need reading.
    if (!delta || (change.leftOut && change.leftOut !== "held" && change.leftOut !== "in-use")) continue;
    let old = await sideOf(review, delta.base);
    if (!old && (delta.base.type === "lost" || delta.base.type === "file")) {
      old = await sideOf(review, hostVersion(path, statOf(path)));
    }
    const next = await sideOf(review, delta.next);
    if ((!old && !next) || (!next && delta.next.type === "file")) continue;
    // `git apply` reads paths from the top of the repository, wherever it is run.
    const name = relative(repository?.top ?? workspace, path);
    const changesType = old && next && (old.mode === "120000") !== (next.mode === "120000");
    if (changesType) parts.push(formatFile(name, old, undefined, hash, binary));
    parts.push(formatFile(name, changesType ? undefined : old, next, hash, binary));
  }
  return { changes: items.map((item) => item.change), parts: parts.filter(Boolean) };
}
