/**
 * A tree as one stream, each directory before what it holds. native/pod/transfer.c speaks it too. A record is, in
 * little-endian: kind (2 bytes), mode (2), the path's size (4), stamp (8), modification time in nanoseconds (8), and the
 * relative path. A file's content or a link's target follows in pieces, each with its size (4), until an empty one.
 */
import { decode, encode } from "../../../bytes.ts";
import { CofferdamError } from "../../../errors.ts";

/** `same` has a stamp that the receiver holds. `left` has changed, but is too large or cannot be read. */
const KINDS = { end: ".", directory: "d", file: "f", link: "l", same: "=", left: "!" } as const;
const BY_CODE = new Map(Object.entries(KINDS).map(([kind, letter]) => [letter.charCodeAt(0), kind as Entry["kind"]]));
const HEADER = 24;
export const LARGEST_PIECE = 1 << 16;
/** What lies at these bounds is unsupported in a layer, so nothing below it travels. */
export const BOUNDS = { depth: 128, pathBytes: 2048, nameBytes: 255 };

export interface Entry {
  kind: keyof typeof KINDS;
  path: string;
  mode: number;
  /** The sender's own mark for this version of this path. 0 matches none. */
  stamp: bigint;
  modified: bigint;
}

export const malformed = (what: string) => new CofferdamError("workspace", `the sandbox's files came with ${what}`);

export function encodeEntry({
  kind,
  path = "",
  mode = 0,
  stamp = 0n,
  modified = 0n,
}: Partial<Entry> & Pick<Entry, "kind">) {
  const [header, name] = [Buffer.alloc(HEADER), encode(path)];
  header.writeUInt16LE(KINDS[kind].charCodeAt(0));
  header.writeUInt16LE(mode & 0o777, 2);
  header.writeUInt32LE(name.length, 4);
  header.writeBigUInt64LE(stamp, 8);
  header.writeBigInt64LE(BigInt.asIntN(64, modified), 16);
  return Buffer.concat([header, name]);
}

export function encodePiece(piece: Uint8Array = Buffer.alloc(0)): Buffer {
  const size = Buffer.alloc(4);
  size.writeUInt32LE(piece.length);
  return Buffer.concat([size, piece]);
}

/** Reads a stream that is not trusted. No path that it gives can leave the root. */
export class TreeReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #held: Buffer = Buffer.alloc(0);

  constructor(stream: AsyncIterable<Buffer>) {
    this.#chunks = stream[Symbol.asyncIterator]();
  }

  /** Undefined at the end. After a file or a link, read all of `pieces` first. */
  async next(): Promise<Entry | undefined> {
    const header = await this.#take(HEADER);
    const [kind, size] = [BY_CODE.get(header.readUInt16LE(0)), header.readUInt32LE(4)];
    if (kind === "end") return undefined;
    if (!kind || size > BOUNDS.pathBytes + BOUNDS.nameBytes + 1) throw malformed("a record that is not one");
    const path = decode(await this.#take(size));
    const names = path.split("/");
    const isBad = (name: string) => /^\.{0,2}$|\0/.test(name) || encode(name).length > BOUNDS.nameBytes;
    if (names.length > BOUNDS.depth + 1 || names.some(isBad)) throw malformed("a path that is not below the workspace");
    const [stamp, modified] = [header.readBigUInt64LE(8), header.readBigInt64LE(16)];
    return { kind, path, mode: header.readUInt16LE(2) & 0o777, stamp, modified };
  }

  async *pieces(): AsyncGenerator<Buffer> {
    for (;;) {
      const size = (await this.#take(4)).readUInt32LE();
      if (size === 0) return;
      if (size > LARGEST_PIECE) throw malformed("a piece that is too large");
      yield await this.#take(size);
    }
  }

  async #take(size: number): Promise<Buffer> {
    const parts = [this.#held];
    for (let held = this.#held.length; held < size; ) {
      const { done, value } = await this.#chunks.next();
      if (done) throw malformed("their end cut off");
      parts.push(value);
      held += value.length;
    }
    const all = parts.length > 1 ? Buffer.concat(parts) : this.#held;
    this.#held = all.subarray(size);
    return all.subarray(0, size);
  }
}
