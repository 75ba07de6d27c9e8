/**
 * Lays a tar archive over a root that only we can reach. The archive chose every name and link, so each path is resolved
 * inside the root first. No owner, set-id bit, device or extended attribute is taken from it.
 */
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { posix } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Header } from "tar-stream";
import { resolveInRoot, statusOf } from "../../in-root.ts";
import { formatSize } from "../../policy/units.ts";
import { decompressed } from "./decompress.ts";
import { imageError } from "./errors.ts";
import { LIMITS } from "./limits.ts";

export const WHITEOUT = ".wh.";
export const OPAQUE = ".wh..wh..opq";

/** What is left for the image's further layers. */
export type Budget = Pick<typeof LIMITS, "bytes" | "entries">;

const tooLarge = (what: string) => imageError(`the image unpacks to more than ${what}`, "Use a smaller image.");

function split(name: string): [directory: string, base: string] {
  const path = posix.normalize(name.replace(/^\/+/, "")).replace(/\/$/, "");
  if (path === ".." || path.startsWith("../")) throw new Error(`${name} lies outside the root`);
  return [posix.dirname(path), posix.basename(path)];
}

class Layer {
  readonly #root: string;
  readonly #budget: Budget;
  /** Directories that exist, by the archive's name for them. */
  readonly #directories = new Map<string, string>();
  /** What this layer has put down, and the directories above. Its whiteouts hide only what lower layers did. */
  readonly #own = new Set<string>([""]);
  readonly #opaque = new Set<string>();

  constructor(root: string, budget: Budget) {
    this.#root = root;
    this.#budget = budget;
  }

  async add(header: Header, content: AsyncIterable<Uint8Array>): Promise<void> {
    this.#count();
    // The library gives null for a size that it cannot read, and then never ends the entry.
    if (!Number.isInteger(header.size)) throw new Error(`${header.name} has no valid size`);
    const [directory, name] = split(header.name);
    if (name === ".") return;
    const parent = this.#directory(directory);
    if (name === OPAQUE) return this.#hideBelow(parent);
    if (!name.startsWith(WHITEOUT)) return this.#put(this.#bounded(`${parent}/${name}`), header, content);
    const hidden = name.slice(WHITEOUT.length);
    if (["", ".", ".."].includes(hidden)) throw new Error(`${header.name} is no valid whiteout`);
    this.#hide(`${parent}/${hidden}`);
  }

  #count(): void {
    if (--this.#budget.entries < 0) throw tooLarge(`${LIMITS.entries} files`);
  }

  #bounded(path: string): string {
    if (Buffer.byteLength(path) <= LIMITS.pathBytes && path.split("/").length - 1 <= LIMITS.depth) return path;
    throw new Error(`${path.slice(0, 80)}... is over ${LIMITS.pathBytes} bytes long or ${LIMITS.depth} levels deep`);
  }

  #directory(name: string): string {
    const known = this.#directories.get(name);
    if (known !== undefined) return known;
    const real = this.#bounded(resolveInRoot(this.#root, this.#bounded(name)));
    let path = "";
    for (const part of real.split("/").slice(1)) {
      path += `/${part}`;
      this.#own.add(path);
      if (statusOf(this.#root + path)?.isDirectory()) continue;
      this.#count();
      fs.mkdirSync(this.#root + path);
      fs.chmodSync(this.#root + path, 0o755);
    }
    this.#directories.set(name, real);
    return real;
  }

  #remove(path: string): void {
    const status = statusOf(this.#root + path);
    if (!status) return;
    // A link may take a directory's place, and a path that was resolved before must not lead through it.
    if (!status.isFile()) this.#directories.clear();
    if (status.isDirectory()) fs.rmSync(this.#root + path, { recursive: true });
    else fs.unlinkSync(this.#root + path);
  }

  #hide(path: string): void {
    if (!this.#own.has(path)) this.#remove(path);
    else if (statusOf(this.#root + path)?.isDirectory()) this.#hideBelow(path);
  }

  #hideBelow(directory: string): void {
    if (this.#opaque.has(directory)) return;
    this.#opaque.add(directory);
    for (const name of fs.readdirSync(this.#root + directory)) this.#hide(`${directory}/${name}`);
  }

  async #put(path: string, header: Header, content: AsyncIterable<Uint8Array>): Promise<void> {
    const { type, mode, mtime, linkname } = header;
    const place = this.#root + path;
    // A file may be shared with another image's root, so it is replaced and never written to.
    if (type !== "directory" || !statusOf(place)?.isDirectory()) this.#remove(path);
    this.#own.add(path);
    if (type === "directory") {
      fs.mkdirSync(place, { recursive: true });
      fs.chmodSync(place, (mode & 0o1777) | 0o700);
    } else if (type === "symlink") {
      fs.symlinkSync(linkname ?? "", place);
      fs.lutimesSync(place, mtime, mtime);
    } else if (type === "link") {
      const [directory, name] = split(linkname ?? "");
      const source = `${this.#root}${resolveInRoot(this.#root, directory)}/${name}`;
      if (statusOf(source)?.isDirectory() !== false)
        throw new Error(`${header.name} is a link to no file of the image`);
      fs.linkSync(source, place);
    } else if (type === "file" || type === "contiguous-file") {
      await this.#write(place, header, content);
    } else if (!["block-device", "character-device", "fifo"].includes(type)) {
      throw new Error(`${header.name} is of a kind that layers do not hold, such as a sparse file`);
    }
  }

  async #write(place: string, { name, size, mode, mtime, pax }: Header, content: AsyncIterable<Uint8Array>) {
    if (size > LIMITS.bytes) throw tooLarge(formatSize(LIMITS.bytes));
    if (Object.keys(pax ?? {}).some((key) => key.startsWith("GNU.sparse.")))
      throw new Error(`${name} is a sparse file`);
    const fd = fs.openSync(place, "wx", 0o600);
    try {
      for await (const chunk of content) fs.writeFileSync(fd, chunk);
      fs.fchmodSync(fd, (mode & 0o777) | 0o400);
      fs.futimesSync(fd, mtime, mtime);
    } finally {
      fs.closeSync(fd);
    }
  }
}

/** Gives the digest of the archive without its compression. */
export async function unpack(file: string, root: string, budget: Budget): Promise<string> {
  const hash = createHash("sha256");
  const source = decompressed(file);
  async function* measured() {
    for await (const chunk of source) {
      budget.bytes -= chunk.length;
      if (budget.bytes < 0) throw tooLarge(formatSize(LIMITS.bytes));
      hash.update(chunk);
      yield chunk;
    }
  }
  const entries = extract();
  const layer = new Layer(root, budget);
  const add = async () => {
    for await (const entry of entries) {
      await layer.add(entry.header, entry as AsyncIterable<Uint8Array>);
      entry.resume();
    }
  };
  const fed = pipeline(Readable.from(measured(), { objectMode: false }), entries as unknown as NodeJS.WritableStream);
  // Both must have stopped before the caller removes the root.
  const [added, read] = await Promise.allSettled([add(), fed]);
  for (const outcome of [added, read]) if (outcome.status === "rejected") throw outcome.reason;
  return `sha256:${hash.digest("hex")}`;
}
