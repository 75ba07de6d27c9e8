/** The patch of a run's changes to the working tree. */
import { relative } from "node:path";
import { select } from "../apply/select.ts";
import { type ShownChange, stampOf } from "../apply/shown.ts";
import { hostVersion } from "../contents.ts";
import { statOf } from "../files.ts";
import { hashOf } from "../git/layout.ts";
import type { Version } from "../state.ts";
import type { DiffOptions, Patch } from "../types.ts";
import { formatFile, type Side } from "./patch-format.ts";
import type { Item, Review } from "./review.ts";

const PATCH_LIMIT = 256 << 20;

/** Undefined where there is no file, or its content is gone. */
async function sideOf({ contents }: Review, version: Version): Promise<Side | undefined> {
  const data = await contents.read(version, PATCH_LIMIT);
  if (version.type === "symlink") return { mode: "120000", data };
  if (version.type !== "file" || (!data && version.size <= PATCH_LIMIT)) return undefined;
  return { mode: version.mode & 0o100 ? "100755" : "100644", data };
}

/** Held files are the ones that most need reading. */
const isRead = ({ change }: Item) => !change.leftOut || change.leftOut === "held" || change.leftOut === "in-use";

function formatter(review: Review, { binary = true }: DiffOptions): (item: Item) => Promise<string[]> {
  const { repository, path: workspace } = review.state;
  const hash = repository ? hashOf(repository.git) : "sha1";
  return async (item) => {
    const { path, delta } = item;
    if (!delta || !isRead(item)) return [];
    let old = await sideOf(review, delta.base);
    if (!old && (delta.base.type === "lost" || delta.base.type === "file")) {
      old = await sideOf(review, hostVersion(path, statOf(path)));
    }
    const next = await sideOf(review, delta.next);
    if ((!old && !next) || (!next && delta.next.type === "file")) return [];
    // `git apply` reads paths from the top of the repository, wherever it is run.
    const name = relative(repository?.top ?? workspace, path);
    const changesType = old && next && (old.mode === "120000") !== (next.mode === "120000");
    const removal = changesType ? formatFile(name, old, undefined, hash, binary) : "";
    return [removal, formatFile(name, changesType ? undefined : old, next, hash, binary)].filter(Boolean);
  };
}

export async function makePatch(review: Review, paths: string[], options: DiffOptions): Promise<Patch> {
  const [items, format] = [select(review, paths), formatter(review, options)];
  const parts: string[] = [];
  for (const item of items) parts.push(...(await format(item)));
  return { changes: items.map((item) => item.change), parts };
}

export async function show(review: Review, paths: string[], options: DiffOptions): Promise<ShownChange[]> {
  const format = formatter(review, options);
  const changes: ShownChange[] = [];
  for (const found of select(review, paths)) {
    // The patch and the stamp come from one reading. It is tied to a copy of the version, and so is soon let go.
    const item = { ...found, delta: found.delta && { ...found.delta, next: { ...found.delta.next } } };
    const next = item.delta?.next;
    const isLoadable = isRead(item) && next?.type === "file" && next.size <= PATCH_LIMIT;
    for (const side of [item.delta?.base, next]) {
      if (isRead(item) && side?.type === "file" && side.size <= PATCH_LIMIT) options.weigh?.(side.size);
    }
    const isSteady = isRead(item) && (!isLoadable || (await review.contents.load(next, PATCH_LIMIT)));
    const stamp = isSteady ? await stampOf(review, item) : undefined;
    const patch = (await format(item)).join("");
    options.weigh?.(patch.length);
    changes.push({ ...item.change, patch, stamp });
  }
  return changes;
}
