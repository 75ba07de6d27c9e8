/** Git reads again every file whose owner is not the one in the index, and inside, the workspace has another. */
import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import { join } from "node:path";
import { readSmall } from "../files.ts";
import { EXTENDED, INDEX_LIMIT, NAME_BITS, STAT_SIZE } from "./index-file.ts";
import { hashOf } from "./layout.ts";

const [UID, GID] = [28, 32];

/**
 * The index in `git`, or its `standIn`, with the workspace's owner as `id`. It is changed in place, since parsing a large
 * one would take longer than the rest of a start. Undefined where there is nothing to gain, or it has abridged names.
 */
export function withOwner(id: number, workspace: string, git: string, standIn?: Buffer): Buffer | undefined {
  const { uid, gid } = statSync(workspace);
  if (uid === id && gid === id) return undefined;
  const data = standIn ? Buffer.from(standIn) : readSmall(join(git, "index"), INDEX_LIMIT);
  if (!data || !["DIRC\0\0\0\x02", "DIRC\0\0\0\x03"].includes(data.toString("latin1", 0, 8))) return undefined;
  const hash = hashOf(git);
  const idSize = hash === "sha1" ? 20 : 32;
  const end = data.length - idSize;
  if (end < 12) return undefined;
  const view = new DataView(data.buffer, data.byteOffset, end);
  for (let at = 12, left = view.getUint32(8); left > 0; left--) {
    if (at + STAT_SIZE + idSize + 2 > end) return undefined;
    const flags = view.getUint16(at + STAT_SIZE + idSize);
    if ((flags & NAME_BITS) === NAME_BITS) return undefined;
    if (view.getUint32(at + UID) === uid) view.setUint32(at + UID, id);
    if (view.getUint32(at + GID) === gid) view.setUint32(at + GID, id);
    at += (STAT_SIZE + idSize + (flags & EXTENDED ? 4 : 2) + (flags & NAME_BITS) + 8) & ~7;
  }
  createHash(hash).update(data.subarray(0, end)).digest().copy(data, end);
  return data;
}
