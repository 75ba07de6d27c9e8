/** The way back: keeps a root's upper layer as an overlay would have, from listings that are not trusted. */
import {
  chmodSync,
  closeSync,
  fchmodSync,
  futimesSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { toFields } from "../../../bytes.ts";
import { formatSize } from "../../../policy/units.ts";
import { at, breathe, namesIn, statOf } from "../files.ts";
import { helper } from "../helper.ts";
import type { Root } from "../types.ts";
import { type Entry, malformed, TreeReader } from "./format.ts";

/** These bound our memory. */
const MOST = { entries: 1_000_000, pathBytes: 128 << 20, targetBytes: 4095 };

/** A path as the other side last showed it. */
interface Known {
  stamp: bigint;
  mode: number;
  /** What its copy takes in the layer. */
  size: number;
  /** The listing that last named it. */
  round: number;
  /** It went in with the workspace. */
  original: boolean;
  children?: Map<string, Known>;
  /** A directory of the other side's making, through which the host's entries may still show. */
  uncovered?: boolean;
}

function* below(known: Known): Generator<Known> {
  yield known;
  for (const child of known.children?.values() ?? []) yield* below(child);
}

export class Mirror {
  readonly #root: Root;
  readonly #limit: number;
  readonly #top: Known = { stamp: 0n, mode: 0, size: 0, round: 0, original: true, children: new Map() };
  /** The directories of the listing that is being read. */
  #directories = new Map<string, Known>();
  #round = 0;
  #bytes = 0;

  /** `limit` is the most bytes that the other side may have changed. */
  constructor(root: Root, limit: number) {
    this.#root = root;
    this.#limit = limit;
  }

  /** What the other side need not send again: 8 bytes each, in rising order. */
  stamps(): Buffer {
    const stamps = BigUint64Array.from(below(this.#top), ({ stamp }) => stamp);
    return Buffer.from(stamps.sort().buffer);
  }

  /** Takes the listing of what has just gone in, from which changes are counted. */
  async begin(listing: AsyncIterable<Buffer>): Promise<void> {
    await this.#read(listing, async ({ kind, path, stamp, mode }, siblings) => {
      if (kind !== "same" && kind !== "directory") throw malformed("content that was not asked for");
      const children = kind === "directory" ? new Map() : undefined;
      siblings.set(basename(path), { stamp, mode, size: 0, round: this.#round, original: true, children });
    });
  }

  /** Takes a later listing, one at a time. Gives the paths whose changes were left behind. One that fails deletes nothing. */
  async update(listing: AsyncIterable<Buffer>): Promise<string[]> {
    const left: string[] = [];
    await this.#read(listing, async (entry, siblings, reader) => {
      const { kind, path, stamp, mode } = entry;
      const before = siblings.get(basename(path));
      if (kind === "left") left.push(path);
      if (kind === "same" && (!before || before.children)) throw malformed("a file that was never sent");
      if (kind === "same" || kind === "left" || (kind === "directory" && before?.children)) {
        if (before) before.round = this.#round;
        return;
      }
      const known: Known = { stamp, mode, size: 0, round: this.#round, original: before?.original ?? false };
      if (kind === "directory") Object.assign(known, { children: new Map(), uncovered: true });
      const staged = join(this.#root.work, "incoming");
      rmSync(staged, { force: true, recursive: true });
      known.size = await this.#stage(staged, entry, reader);
      const place = this.#placeOf(path);
      if (kind === "directory" || statOf(place)?.isDirectory())
        at(place, (name) => rmSync(name, { force: true, recursive: true }));
      at(place, (name) => renameSync(staged, name));
      this.#bytes += known.size - this.#sizeOf(before);
      siblings.set(basename(path), known);
    });
    await this.#sweep();
    return left;
  }

  async #read(
    listing: AsyncIterable<Buffer>,
    take: (entry: Entry, siblings: Map<string, Known>, reader: TreeReader) => Promise<void>,
  ): Promise<void> {
    const reader = new TreeReader(listing);
    let [entries, pathBytes] = [0, 0];
    this.#round++;
    this.#directories = new Map([[".", this.#top]]);
    for (let entry = await reader.next(); entry; entry = await reader.next()) {
      pathBytes += entry.path.length;
      if (++entries > MOST.entries || pathBytes > MOST.pathBytes)
        throw malformed("over a million entries, or 128MiB of paths");
      const [siblings, name] = [this.#directories.get(dirname(entry.path))?.children, basename(entry.path)];
      if (!siblings) throw malformed("a path that is in no directory");
      if (siblings.get(name)?.round === this.#round) throw malformed("one path twice");
      await take(entry, siblings, reader);
      if (entry.kind === "directory") this.#directories.set(entry.path, siblings.get(name) as Known);
      await breathe();
    }
  }

  /** Builds it beside the layer, so that a reader of the layer never meets half a file. Gives its size. */
  async #stage(staged: string, { kind, mode, modified }: Entry, reader: TreeReader): Promise<number> {
    let size = 0;
    if (kind === "directory") {
      mkdirSync(staged);
      chmodSync(staged, mode | 0o700);
    } else if (kind === "link") {
      let target = Buffer.alloc(0);
      for await (const piece of reader.pieces()) {
        target = Buffer.concat([target, piece]);
        if (target.length > MOST.targetBytes) break;
      }
      if (!target.length || target.length > MOST.targetBytes || target.includes(0))
        throw malformed("a link that is not one");
      symlinkSync(target, staged);
    } else {
      const fd = openSync(staged, "wx", 0o600);
      try {
        for await (const piece of reader.pieces()) {
          size += piece.length;
          // What has been deleted there is still held here, until the listing is whole.
          if (this.#bytes + size > 2 * this.#limit)
            throw malformed(`more than the limit of ${formatSize(this.#limit)}`);
          writeFileSync(fd, piece);
          await breathe();
        }
        fchmodSync(fd, mode);
        if (modified > 0) futimesSync(fd, Number(modified) / 1e9, Number(modified) / 1e9);
      } finally {
        closeSync(fd);
      }
    }
    return size;
  }

  /** Makes the directories above it. Like every access to the layer, this follows no link. */
  #placeOf(path: string): string {
    const parent = dirname(path);
    if (parent !== "." && !statOf(join(this.#root.upper, parent))) {
      const mode = (this.#directories.get(parent)?.mode ?? 0) | 0o700;
      at(this.#placeOf(parent), (name) => {
        mkdirSync(name);
        chmodSync(name, mode);
      });
    }
    return join(this.#root.upper, path);
  }

  #sizeOf(known: Known | undefined): number {
    return known ? [...below(known)].reduce((sum, { size }) => sum + size, 0) : 0;
  }

  /** Lays a whiteout over whatever the host has, or had, and the other side no longer does. */
  async #sweep(): Promise<void> {
    const whiteouts: string[] = [];
    for (const [directory, { children = new Map<string, Known>(), uncovered }] of this.#directories) {
      await breathe();
      const onHost = (name = "") => join(this.#root.lower.at(-1) as string, directory, name);
      const shown = uncovered && statOf(onHost())?.isDirectory() ? namesIn(onHost()) : [];
      for (const name of new Set([...shown, ...children.keys()])) {
        const known = children.get(name);
        if (known?.round === this.#round) continue;
        const place = this.#placeOf(join(directory, name));
        at(place, (entry) => rmSync(entry, { force: true, recursive: true }));
        if (known?.original || statOf(onHost(name))) whiteouts.push(place);
        this.#bytes -= this.#sizeOf(known);
        children.delete(name);
      }
    }
    if (whiteouts.length > 0) await helper("record the sandbox's deletions", ["whiteout"], toFields(whiteouts));
    for (const known of this.#directories.values()) known.uncovered = false;
    this.#directories.clear();
  }
}
