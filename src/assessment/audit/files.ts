/** Every file that an audit opens, and what became of it. */
import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  lstatSync,
  openSync,
  readlinkSync,
  readSync,
  realpathSync,
} from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { errnoOf } from "../../errors.ts";
import { isWithin } from "../../paths.ts";
import { formatSize } from "../../policy/units.ts";
import { MOST_BYTES } from "./limits.ts";
import { type Place, Unreadable } from "./model.ts";
import { redact } from "./secrets.ts";
import { Suppressions } from "./suppressions.ts";

/** `partial` was read, but leaves something open. `skipped` was passed over, and gave no sign of being ours. */
export type Status = "read" | "skipped" | "partial" | "unreadable";
const WORSENING: Status[] = ["skipped", "read", "partial", "unreadable"];

export interface FileReport {
  path: string;
  status: Status;
  line?: number;
  reason?: string;
}

/** A file to audit, and the directory that its references may not leave. */
export interface Source {
  path: string;
  tree: string;
  /** The user named it, so it must be understood. */
  named: boolean;
}

const PROBLEMS: Record<string, string> = {
  ENOENT: "it does not exist",
  ENOTDIR: "it does not exist",
  EACCES: "permission is denied",
  ELOOP: "its links form a loop",
};

export function asUnreadable(error: unknown): Unreadable {
  if (error instanceof Unreadable) return error;
  if (error instanceof RangeError) return new Unreadable("it is nested too deep, or expands to too much");
  const code = errnoOf(error);
  if (!code) throw error;
  return new Unreadable(PROBLEMS[code] ?? `it cannot be opened (${code})`);
}

export const tooLarge = () => new Unreadable(`it is larger than ${formatSize(MOST_BYTES)}. Split it, or --exclude it`);

/** PowerShell's `>` writes UTF-16. */
export function decode(bytes: Buffer): string {
  const mark = bytes.length < 2 ? 0 : bytes.readUInt16BE(0);
  const encoding = mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : "utf-8";
  return new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, "\n");
}

/** Up to `most` bytes of a regular file. Opened without blocking, since a repository can plant a pipe. */
export function readStart(path: string, most: number): { text: string; size: number } {
  const descriptor = openSync(path, constants.O_RDONLY | constants.O_NOCTTY | constants.O_NONBLOCK);
  try {
    const status = fstatSync(descriptor);
    if (!status.isFile()) throw new Unreadable("it is not a regular file");
    const bytes = Buffer.allocUnsafe(status.size > MOST_BYTES ? Math.min(most, 65_536) : Math.min(status.size, most));
    return { text: decode(bytes.subarray(0, readSync(descriptor, bytes))), size: status.size };
  } finally {
    closeSync(descriptor);
  }
}

export function requireInside(path: string, tree: string): void {
  if (!isWithin(realpathSync.native(path), tree)) throw new Unreadable("it lies outside the audited tree");
}

/** The repository that holds a directory, if one does. */
export function repositoryOf(directory: string): string | undefined {
  if (existsSync(join(directory, ".git"))) return directory;
  return directory === "/" ? undefined : repositoryOf(dirname(directory));
}

export const beside = (directory: string, path: string) => (isAbsolute(path) ? path : join(directory, path));

export function isPresent(path: string): boolean {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) !== undefined;
  } catch {
    return false;
  }
}

/** Where a path in the project leads, if a link on the way is absolute or climbs. The engine would follow it. */
export function throughLinks(directory: string, source: string): string {
  let path = source;
  if (source.length > 4096) return path;
  for (let hops = 0, done = 1; hops < 40 && /^\.(\/|$)/.test(path) && done < path.split("/").length; ) {
    const segments = path.split("/");
    const head = segments.slice(0, ++done).join("/");
    if (!isPresent(join(directory, head))) break;
    if (!lstatSync(join(directory, head)).isSymbolicLink()) continue;
    const next = join(beside(dirname(head), readlinkSync(join(directory, head))), ...segments.slice(done));
    [path, done] = [/^(\/|\.\.)/.test(next) ? next : `./${next}`, 1];
    hops++;
  }
  return path;
}

export class Files {
  readonly suppressions = new Suppressions();
  readonly #reports = new Map<string, FileReport>();
  readonly #bytesReferenced = new Map<string, number>();

  get reports(): FileReport[] {
    return [...this.#reports.values()];
  }

  /** A file keeps the worst that is said of it. */
  note(path: string, status: Status, reason?: string, line?: number): void {
    const earlier = this.#reports.get(path);
    if (earlier && WORSENING.indexOf(earlier.status) >= WORSENING.indexOf(status)) return;
    this.#reports.set(path, { path, status, line, reason: reason && redact(reason) });
  }

  refuse(path: string, error: unknown): void {
    const { message, at } = asUnreadable(error);
    this.note(at?.file ?? path, "unreadable", message, at?.line);
    if (at && at.file !== path) this.note(path, "partial", `it needs ${at.file}`);
  }

  /** What one part of a file cannot be made to say does not hide what the other parts do. */
  attempt<Result>(path: string, read: () => Result): Result | undefined {
    try {
      return read();
    } catch (error) {
      return void this.refuse(path, error);
    }
  }

  accept(path: string, text: string): void {
    this.note(path, "read");
    this.suppressions.collect(path, text);
  }

  /** The text of a file that another names at `from`. */
  referenced(path: string, tree: string, from: Place): string {
    try {
      if (!isPresent(path) && !isWithin(resolve(path), tree)) throw new Unreadable("it lies outside the audited tree");
      requireInside(path, tree);
      const before = this.#bytesReferenced.get(from.file) ?? 0;
      if (before > 4 * MOST_BYTES)
        throw new Unreadable(`${formatSize(4 * MOST_BYTES)} of other files have been read for it`);
      const { text, size } = readStart(path, MOST_BYTES);
      this.#bytesReferenced.set(from.file, before + size);
      if (size > MOST_BYTES) throw tooLarge();
      this.accept(path, text);
      return text;
    } catch (error) {
      throw new Unreadable(`it needs ${path}, and ${asUnreadable(error).message}`, from);
    }
  }
}
