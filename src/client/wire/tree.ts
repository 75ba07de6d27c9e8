/** A tree of files as frames: a workspace on its way up, or a run's changes on their way back. Neither is trusted. */
import { chmodSync, closeSync, mkdirSync, openSync, readSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import * as z from "zod/mini";
import { decode, encode } from "../../bytes.ts";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { encodeFrame } from "../../isolation/frames.ts";
import { formatSize } from "../../policy/units.ts";
import { breathe } from "../../state/workspace/files.ts";
import { printable } from "../../text.ts";
import { type Framed, jsonFrame, jsonOf, malformed, Wire } from "./frames.ts";

const PIECE = 1 << 18;
/** What an entry costs of the limit besides its content, so that empty files cannot use up a disk's inodes. */
export const ENTRY_COST = 1024;

const entry = z.strictObject({
  /** Relative to the top. A byte that is not UTF-8 is the lone surrogate U+DC00 + byte. Its directory came earlier. */
  path: z.string(),
  /** Only changes have the last three. `same` is a file whose stamp the reader has. */
  kind: z.enum(["directory", "file", "symlink", "absent", "special", "same"]),
  mode: z.optional(z.int()),
  target: z.optional(z.string()),
  /** In seconds since 1970. */
  modified: z.optional(z.number()),
  stamp: z.optional(z.string().check(z.maxLength(64))),
});
export type Entry = z.output<typeof entry>;

/** After changes: whether no more will come, and the git directories that were deleted and made anew. */
export const ending = z.object({ final: z.optional(z.boolean()), replaced: z.optional(z.array(z.string())) });

export const entryFrame = (value: Entry) => jsonFrame(Wire.entry, value);

/** It stops at `size`, so a file that grows meanwhile cannot keep it going. */
export function* contentFrames(fd: number, size: number): Generator<Buffer> {
  const piece = Buffer.allocUnsafe(Math.min(PIECE, size));
  for (let left = size; left > 0; ) {
    const count = readSync(fd, piece, 0, Math.min(piece.length, left), null);
    if (count === 0) return;
    left -= count;
    yield encodeFrame(Wire.content, 0, piece.subarray(0, count));
  }
}

/** Whether it leads downward and nowhere else. A name has one spelling, so that none can pass for another. */
export function isPlainPath(path: string): boolean {
  return (
    decode(encode(path)) === path &&
    path.split("/").every((name) => name !== "" && name !== "." && name !== ".." && !name.includes("\0"))
  );
}

export class TooLarge extends CofferdamError {}

/**
 * Lays a tree into `top`, which is new and ours alone. Each entry is created exclusively, in a directory that an earlier
 * one created, so no link is ever followed. `other` lays the kinds that only changes have, and hears of the rest.
 */
export async function receiveTree(
  frames: AsyncIterable<Framed>,
  top: string,
  limit: number,
  other: (entry: Entry, place: string) => unknown,
): Promise<z.output<typeof ending>> {
  const directories = new Set(["."]);
  let open: { fd: number; place: Buffer; entry: Entry } | undefined;
  let [size, at] = [0, "."];

  function settle(): void {
    if (!open) return;
    const { fd, place, entry } = open;
    open = undefined;
    closeSync(fd);
    chmodSync(place, (entry.mode ?? 0o644) & 0o777);
    if (entry.modified !== undefined && entry.modified > 0) utimesSync(place, entry.modified, entry.modified);
  }

  async function lay(next: Entry): Promise<void> {
    const { path, kind, mode = 0o755, target = "" } = next;
    at = path;
    if (!isPlainPath(path) || !directories.has(dirname(path))) {
      throw malformed(`${printable(path.slice(0, 200))} is in no directory of the tree`);
    }
    const place = encode(`${top}/${path}`);
    if (kind === "file") open = { fd: openSync(place, "wx", 0o600), place, entry: next };
    if (kind === "symlink") symlinkSync(encode(target), place);
    if (kind === "directory") {
      mkdirSync(place);
      chmodSync(place, (mode & 0o777) | 0o700);
      directories.add(path);
    }
    await other(next, `${top}/${path}`);
  }

  try {
    for await (const { type, payload } of frames) {
      await breathe();
      if (type === Wire.end) {
        settle();
        return jsonOf(ending, payload);
      }
      size += type === Wire.content ? payload.length : ENTRY_COST;
      if (size > limit) {
        const fix = "Raise limits.disk, or make the workspace smaller.";
        throw new TooLarge("workspace", `the files are larger than ${formatSize(limit)}`, { fix });
      }
      if (type === Wire.entry) {
        settle();
        await lay(jsonOf(entry, payload));
      } else if (type === Wire.content && open) writeFileSync(open.fd, payload);
      else throw malformed("a frame has no place in a tree");
    }
    throw new CofferdamError("workspace", "the files were cut off on their way", { fix: "Try again." });
  } catch (cause) {
    if (cause instanceof CofferdamError || typeof errnoOf(cause) !== "string") throw cause;
    throw new CofferdamError("workspace", `cannot take in ${printable(at.slice(0, 200))}: ${errnoOf(cause)}`, {
      cause,
    });
  } finally {
    if (open) closeSync(open.fd);
  }
}
