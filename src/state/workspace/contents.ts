/** Reads, compares and keeps the content of versions. Any source may change or vanish while it is read. */
import { createHash, randomUUID } from "node:crypto";
import {
  type BigIntStats,
  closeSync,
  existsSync,
  fstatSync,
  ftruncateSync,
  openSync,
  readSync,
  renameSync,
  rmSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { join } from "node:path";
import { encode } from "../../bytes.ts";
import { errnoOf } from "../../errors.ts";
import { isWithin } from "../../paths.ts";
import { breathe, ifPresent, linkTarget, openFile } from "./files.ts";
import { helper } from "./helper.ts";
import { ABSENT, type FileVersion, type Version } from "./state.ts";

const CHUNK = 1 << 20;
const ZEROS = Buffer.alloc(CHUNK);

export const sha256 = (data: Buffer) => createHash("sha256").update(data).digest("hex");

export function hostVersion(path: string, status: BigIntStats | undefined): Version {
  if (!status) return ABSENT;
  const mode = Number(status.mode) & 0o7777;
  if (status.isDirectory()) return { type: "directory", mode };
  if (status.isSymbolicLink()) return { type: "symlink", target: linkTarget(path) };
  if (!status.isFile()) return { type: "special" };
  return { type: "file", mode, size: Number(status.size), source: path, changed: String(status.ctimeNs) };
}

/**
 * The mode that a host file gets. A rewrite inside takes on the sandbox's umask, which must not open the file to
 * others. So only two changes carry over: the executable bit, and making the file private.
 */
export function modeAfter(host: number, base: number, next: number): number {
  let mode = host & 0o777;
  if (base & 0o004 && !(next & 0o004)) mode &= next | 0o700;
  if ((base ^ next) & 0o100) mode = next & 0o100 ? mode | 0o100 | ((mode & 0o044) >> 2) : mode & ~0o111;
  return mode;
}

export class Contents {
  readonly #directory: string;
  readonly #loaded = new WeakMap<FileVersion, Buffer>();

  constructor(directory: string) {
    this.#directory = directory;
  }

  /** Undefined if the content is gone, or longer than `limit`. */
  async read(version: Version, limit: number): Promise<Buffer | undefined> {
    if (version.type === "symlink") return encode(version.target);
    if (version.type !== "file" || version.size > limit) return undefined;
    const chunks: Buffer[] = [];
    return (await this.#each(version, (chunk) => chunks.push(chunk))) ? Buffer.concat(chunks) : undefined;
  }

  /** As `read`, and every later use of this version sees the same bytes. */
  async load(version: Version, limit: number): Promise<Buffer | undefined> {
    const data = await this.read(version, limit);
    if (data && version.type === "file") this.#loaded.set(version, data);
    return data;
  }

  async hash(version: FileVersion): Promise<string | undefined> {
    return version.hash ?? this.#each(version, () => {});
  }

  /** Compares content alone, not modes. */
  async same(left: Version, right: Version): Promise<boolean> {
    if (left.type === "symlink") return right.type === "symlink" && left.target === right.target;
    if (left.type !== "file" || right.type !== "file") return left.type === right.type && left.type !== "lost";
    if (left.size !== right.size) return false;
    if (left.source === right.source && left.changed === right.changed) return true;
    const hash = await this.hash(left);
    return hash !== undefined && hash === (await this.hash(right));
  }

  /** Gives the hash of what it wrote, or undefined if the content is gone. Holes stay holes. */
  async copy(version: FileVersion, fd: number): Promise<string | undefined> {
    let size = 0;
    const hash = await this.#each(version, (chunk) => {
      let done = chunk.equals(ZEROS) ? CHUNK : 0;
      while (done < chunk.length) done += writeSync(fd, chunk, done, chunk.length - done, size + done);
      size += chunk.length;
    });
    ftruncateSync(fd, size);
    return hash;
  }

  /** A copy that nothing else can change. */
  async keep(version: FileVersion): Promise<FileVersion | undefined> {
    if (isWithin(version.source, this.#kept(""))) return version;
    const draft = this.#kept(randomUUID());
    const fd = openSync(draft, "wx", 0o600);
    try {
      const hash = await this.copy(version, fd);
      if (!hash) return undefined;
      if (!existsSync(this.#kept(hash))) renameSync(draft, this.#kept(hash));
      return { type: "file", mode: version.mode, size: fstatSync(fd).size, source: this.#kept(hash), hash };
    } finally {
      closeSync(fd);
      rmSync(draft, { force: true });
    }
  }

  keepData(data: Buffer, mode: number): FileVersion {
    const hash = sha256(data);
    writeFileSync(this.#kept("draft"), data, { mode: 0o600 });
    renameSync(this.#kept("draft"), this.#kept(hash));
    return { type: "file", mode: mode & 0o7777, size: data.length, source: this.#kept(hash), hash };
  }

  #kept(name: string): string {
    return join(this.#directory, "kept", name);
  }

  /** Gives the content's hash, or undefined if what it read is not this version. */
  async #each(version: FileVersion, use: (chunk: Buffer) => void): Promise<string | undefined> {
    const loaded = this.#loaded.get(version);
    if (loaded) {
      use(loaded);
      return sha256(loaded);
    }
    const fd = await this.#open(version.source);
    if (fd === undefined) return undefined;
    try {
      if (!fstatSync(fd).isFile()) return undefined;
      const hash = createHash("sha256");
      for (let position = 0; position < version.size; await breathe()) {
        const chunk = Buffer.allocUnsafe(Math.min(CHUNK, version.size - position));
        const count = readSync(fd, chunk, 0, chunk.length, position);
        if (count === 0) break;
        hash.update(chunk.subarray(0, count));
        use(chunk.subarray(0, count));
        position += count;
      }
      const digest = hash.digest("hex");
      if (version.hash) return digest === version.hash ? digest : undefined;
      return !version.changed || version.changed === String(fstatSync(fd, { bigint: true }).ctimeNs)
        ? digest
        : undefined;
    } finally {
      closeSync(fd);
    }
  }

  async #open(source: string): Promise<number | undefined> {
    try {
      return ifPresent(() => openFile(source));
    } catch (error) {
      if (errnoOf(error) !== "EACCES") throw error;
      if (!isWithin(source, this.#directory)) return undefined;
    }
    // The workload closed the file, or a directory above it, even to its owner.
    const draft = this.#kept(randomUUID());
    const fd = openSync(draft, "wx+", 0o600);
    rmSync(draft);
    try {
      await helper(`read ${source}`, ["read"], encode(source), fd);
      return fd;
    } catch (error) {
      closeSync(fd);
      throw error;
    }
  }
}
