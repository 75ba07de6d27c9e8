/** A run's changes as a tree of frames, from which a client makes an upper layer. */

import { hash } from "node:crypto";
import { closeSync, fstatSync } from "node:fs";
import { dirname, relative } from "node:path";
import { jsonFrame, Wire } from "../../client/wire/frames.ts";
import { contentFrames, ENTRY_COST, entryFrame } from "../../client/wire/tree.ts";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { encodeFrame } from "../../isolation/frames.ts";
import { Contents, hostVersion } from "../../state/workspace/contents.ts";
import { breathe, ifPresent, openFile, statOf } from "../../state/workspace/files.ts";
import { OBJECT } from "../../state/workspace/git/directories.ts";
import { Workspace } from "../../state/workspace/index.ts";
import { findDeltas } from "../../state/workspace/review/deltas.ts";
import type { Review } from "../../state/workspace/review/review.ts";
import type { FileVersion, Version } from "../../state/workspace/state.ts";
import { holdReply, type Source } from "../allowance.ts";

/** Of git's refs, logs and indexes, read at one moment. */
const MOST_HELD = 64 << 20;
/** What a listing keeps of each path, beside its name. */
const PER_PATH = 512;
/** A file that changed so lately could change again within the clock's tick, and keep its stamp. */
const SETTLED_MS = 1000;

interface Listing {
  contents: Contents;
  /** By their paths below the workspace. */
  versions: Map<string, Version>;
  held: Map<string, Buffer>;
  final: boolean;
  replaced: string[];
}

async function addChanges(listing: Listing, review: Review, memory: Source): Promise<void> {
  const { state, contents, deltas, gits } = review;
  const below = (path: string) => relative(state.path, path);
  listing.final = state.ended !== undefined;
  listing.replaced = state.replaced.map(below);
  for (const { path, next } of deltas.values()) listing.versions.set(below(path), next);
  if (listing.final || gits.length === 0) return;
  // Git writes objects before refs. So with the refs read first, a second scan has every object that they name.
  let room = MOST_HELD;
  for (const { path, next } of deltas.values()) {
    if (next.type !== "file" || OBJECT.test(path) || !path.includes("/.git/")) continue;
    const data = await contents.read(next, room);
    holdReply(memory, data?.length ?? 0);
    if (data) listing.held.set(below(path), data);
    room -= data?.length ?? 0;
  }
  for (const { path, next } of await findDeltas(review, (path) => OBJECT.test(path) && !deltas.has(path))) {
    listing.versions.set(below(path), next);
  }
}

/** `directory` is the run's workspace state, and `top` the workspace. No lock outlasts this, so no reader can hold one. */
export async function listChanges(directory: string, top: string, also: string[], memory: Source): Promise<Listing> {
  const contents = new Contents(directory);
  const listing: Listing = { contents, versions: new Map(), held: new Map(), final: true, replaced: [] };
  if (Workspace.exists(directory))
    await Workspace.open(directory).review((review) => addChanges(listing, review, memory));
  const { versions } = listing;
  const addUnchanged = (path: string) => versions.set(path, hostVersion(`${top}/${path}`, statOf(`${top}/${path}`)));
  for (const path of [...versions.keys(), ...also]) {
    await breathe();
    if (!versions.has(path)) addUnchanged(path);
    for (let above = dirname(path); above !== "." && !versions.has(above); above = dirname(above)) addUnchanged(above);
  }
  for (const path of versions.keys()) holdReply(memory, PER_PATH + path.length);
  return listing;
}

async function open({ contents }: Listing, version: FileVersion): Promise<number | undefined> {
  try {
    return ifPresent(() => openFile(version.source));
  } catch (error) {
    if (errnoOf(error) !== "EACCES") throw error;
    // The workload closed it even to its owner.
    const copy = await contents.keep(version);
    return copy && openFile(copy.source);
  }
}

/** A file that would pass `budget` goes as `special`, which the client's `apply` lists as left out. */
export async function* changeFrames(listing: Listing, known: Set<string>, budget: number): AsyncGenerator<Buffer> {
  const { versions, held, final, replaced } = listing;
  const directories = new Set(["."]);
  let room = budget - versions.size * ENTRY_COST;

  async function* file(path: string, version: FileVersion): AsyncGenerator<Buffer> {
    const { mode } = version;
    const data = held.get(path);
    if (data) return yield* [entryFrame({ path, kind: "file", mode }), encodeFrame(Wire.content, 0, data)];
    const fd = await open(listing, version);
    if (fd === undefined && final) throw new CofferdamError("workspace", "the work was deleted while it was read");
    if (fd === undefined) return yield entryFrame({ path, kind: "absent" });
    try {
      const status = fstatSync(fd);
      const mark = hash("sha256", JSON.stringify([path, status.ino, status.size, status.ctimeMs])).slice(0, 32);
      const stamp = Date.now() - status.ctimeMs > SETTLED_MS ? mark : undefined;
      if (stamp && known.has(stamp)) return yield entryFrame({ path, kind: "same", stamp });
      if (!status.isFile() || status.size > room) return yield entryFrame({ path, kind: "special" });
      room -= status.size;
      yield entryFrame({ path, kind: "file", mode, modified: status.mtimeMs / 1000, stamp });
      for (const frame of contentFrames(fd, status.size)) {
        yield frame;
        await breathe();
      }
    } finally {
      closeSync(fd);
    }
  }

  for (const path of [...versions.keys()].sort()) {
    await breathe();
    const version = versions.get(path) as Version;
    // What lay in a directory that is gone goes with it.
    if (!directories.has(dirname(path))) continue;
    if (version.type === "file") yield* file(path, version);
    else if (version.type === "symlink") yield entryFrame({ path, kind: "symlink", target: version.target });
    else if (version.type === "directory") yield entryFrame({ path, kind: "directory", mode: version.mode });
    else yield entryFrame({ path, kind: version.type === "absent" ? "absent" : "special" });
    if (version.type === "directory") directories.add(path);
  }
  yield jsonFrame(Wire.end, { final, replaced });
}
