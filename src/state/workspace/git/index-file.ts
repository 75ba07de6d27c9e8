/** Git's index, as gitformat-index(5) describes it. A sandbox may have written the one that is parsed. */
import { createHash } from "node:crypto";
import { readSmall } from "../files.ts";

export type HashName = "sha1" | "sha256";

export const INDEX_LIMIT = 256 << 20;
export const SKIP_WORKTREE = 0x4000;
export const INTENT_TO_ADD = 0x2000;
const EXTENDED = 0x4000;
const NAME_BITS = 0xfff;
const STAT_SIZE = 40;
const [UID, GID] = [28, 32];
const LONGEST_NAME = 4096;

export interface IndexEntry {
  /** One character for each byte, so that comparing names gives git's order. */
  name: string;
  /** Ten 32-bit numbers: ctime (2), mtime (2), dev, ino, mode, uid, gid and size. */
  stat: Buffer;
  id: string;
  /** The assume-valid bit and the stage. */
  flags: number;
  extended: number;
}

export const modeOf = (entry: IndexEntry) => entry.stat.readUInt32BE(24);
export const stageOf = (entry: IndexEntry) => (entry.flags >> 12) & 3;
export const inIndexOrder = (a: IndexEntry, b: IndexEntry) =>
  a.name < b.name ? -1 : a.name > b.name ? 1 : stageOf(a) - stageOf(b);

const idSizeOf = (hash: HashName) => (hash === "sha1" ? 20 : 32);

function unlessMalformed<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

/**
 * Calls `visit` with where each entry starts, and gives where the last one ends. An entry's name is that of the one
 * before, less `dropped` bytes if its version abridges names, and then the bytes `from` up to `to`.
 */
function walkEntries(
  data: Buffer,
  idSize: number,
  visit: (start: number, from: number, to: number, dropped?: number) => void,
): number {
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const version = view.getUint32(4);
  if (data.toString("latin1", 0, 4) !== "DIRC" || version < 2 || version > 4) throw new RangeError("not an index");
  let at = 12;
  for (let left = view.getUint32(8); left > 0; left--) {
    const start = at;
    const flags = view.getUint16(at + STAT_SIZE + idSize);
    at += STAT_SIZE + idSize + (flags & EXTENDED ? 4 : 2);
    let dropped: number | undefined;
    if (version === 4) {
      do dropped = ((dropped ?? -1) + 1) * 128 + (view.getUint8(at) & 127);
      while (view.getUint8(at++) & 128);
    }
    const length = flags & NAME_BITS;
    const end = version === 4 || length === NAME_BITS ? data.indexOf(0, at) : at + length;
    if (data[end] !== 0) throw new RangeError("a broken name");
    visit(start, at, end, dropped);
    at = version === 4 ? end + 1 : start + ((end - start + 8) & ~7);
  }
  return at;
}

function parseEntries(data: Buffer, idSize: number): { entries: IndexEntry[]; link?: Buffer } {
  const entries: IndexEntry[] = [];
  let name = "";
  let nameBytes = 0;
  let at = walkEntries(data, idSize, (start, from, to, dropped = name.length) => {
    const rest = data.toString("latin1", from, to);
    if (dropped > name.length || rest.includes("\0")) throw new RangeError("a broken name");
    name = name.slice(0, name.length - dropped) + rest;
    nameBytes += name.length;
    if (name.length > LONGEST_NAME || nameBytes > INDEX_LIMIT) throw new RangeError("too long a name");
    const idEnd = start + STAT_SIZE + idSize;
    const flags = data.readUInt16BE(idEnd);
    const extended = flags & EXTENDED ? data.readUInt16BE(idEnd + 2) : 0;
    const id = data.toString("hex", start + STAT_SIZE, idEnd);
    entries.push({ name, stat: data.subarray(start, start + STAT_SIZE), id, flags: flags & 0xb000, extended });
  });
  let link: Buffer | undefined;
  for (let size = 0; at < data.length - idSize; at += 8 + size) {
    size = data.readUInt32BE(at + 4);
    if (data.toString("latin1", at, at + 4) === "link") link = data.subarray(at + 8, at + 8 + size);
  }
  if (at !== data.length - idSize) throw new RangeError("a torn index");
  return { entries, link };
}

/** The positions below `limit` that an EWAH bitmap sets, and what follows the bitmap. */
function readBitmap(data: Buffer, limit: number): [Set<number>, Buffer] {
  const positions = new Set<number>();
  const end = 8 + data.readUInt32BE(4) * 8;
  for (let at = 8, position = 0; at < end && position < limit; ) {
    const marker = data.readBigUInt64BE(at);
    at += 8;
    const runEnd = Math.min(limit, position + Number((marker >> 1n) & 0xffffffffn) * 64);
    for (; position < runEnd; position++) if (marker & 1n) positions.add(position);
    for (let literals = Number(marker >> 33n); literals > 0; literals--, at += 8) {
      const word = data.readBigUInt64BE(at);
      for (let bit = 0n; bit < 64n; bit++, position++) if ((word >> bit) & 1n) positions.add(position);
    }
  }
  return [positions, data.subarray(end + 4)];
}

/** Undefined if it is malformed. `shared` supplies the other half of a split index, by its file name. */
export function parseIndex(
  data: Buffer,
  hash: HashName,
  shared: (name: string) => Buffer | undefined,
): IndexEntry[] | undefined {
  const idSize = idSizeOf(hash);
  return unlessMalformed(() => {
    const { entries, link } = parseEntries(data, idSize);
    if (!link?.subarray(0, idSize).some(Boolean)) return entries;
    const base = parseEntries(shared(`sharedindex.${link.toString("hex", 0, idSize)}`) ?? Buffer.of(), idSize).entries;
    const [deleted, rest] = readBitmap(link.subarray(idSize), base.length);
    const [replaced] = readBitmap(rest, base.length);
    let used = 0;
    const updated = base.map((entry, n) =>
      replaced.has(n) ? { ...entry, ...entries[used++], name: entry.name } : entry,
    );
    return [...updated.filter((_, n) => !deleted.has(n)), ...entries.slice(used)].sort(inIndexOrder);
  });
}

/** Gives the entries of one owner another. It changes `data` in place, since parsing a large index would slow a start. */
export function changeOwner(data: Buffer, hash: HashName, from: { uid: number; gid: number }, id: number) {
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const end = data.length - idSizeOf(hash);
  return unlessMalformed(() => {
    const last = walkEntries(data, idSizeOf(hash), (start) => {
      if (view.getUint32(start + UID) === from.uid) view.setUint32(start + UID, id);
      if (view.getUint32(start + GID) === from.gid) view.setUint32(start + GID, id);
    });
    if (last > end) return undefined;
    createHash(hash).update(data.subarray(0, end)).digest().copy(data, end);
    return data;
  });
}

/** The host's index in a git directory. */
export function readIndex(directory: string, hash: HashName): IndexEntry[] | undefined {
  const read = (name: string) => readSmall(`${directory}/${name}`, INDEX_LIMIT);
  const data = read("index");
  return data && parseIndex(data, hash, read);
}

/** Writes no cache: git rebuilds them, and a forged one could put unseen content into the user's next commit. */
export function formatIndex(entries: IndexEntry[], hash: HashName): Buffer {
  const data = Buffer.alloc(entries.reduce((size, entry) => size + entry.name.length + 84, 20));
  data.write("DIRC");
  data.writeUInt32BE(entries.some((entry) => entry.extended) ? 3 : 2, 4);
  let at = data.writeUInt32BE(entries.length, 8);
  for (const { name, stat, id, flags, extended } of entries) {
    const start = at;
    at += stat.copy(data, at);
    at += data.write(id, at, "hex");
    at = data.writeUInt16BE(flags | (extended ? EXTENDED : 0) | Math.min(name.length, NAME_BITS), at);
    if (extended) at = data.writeUInt16BE(extended, at);
    at += data.write(name, at, "latin1");
    at = start + ((at - start + 8) & ~7);
  }
  // A sparse index says so in an empty extension.
  if (entries.some((entry) => entry.name.endsWith("/"))) at += data.write("sdir", at) + 4;
  const body = data.subarray(0, at);
  return Buffer.concat([body, createHash(hash).update(body).digest()]);
}
