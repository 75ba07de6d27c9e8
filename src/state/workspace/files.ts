/** File access that follows no symlink, in any component. Paths are absolute and real. */
import {
  type BigIntStats,
  closeSync,
  constants,
  fstatSync,
  fsyncSync,
  lstatSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname } from "node:path";
import { decode, encode } from "../../bytes.ts";
import { errnoOf } from "../../errors.ts";

const O_PATH = 0o10000000;
const { O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = constants;

/** Gives `action` a name for `path` that goes through a descriptor of its directory, which no later swap can redirect. */
export function at<T>(path: string, action: (name: Buffer) => T): T {
  const parent = encode(dirname(path));
  const fd = openSync(parent, O_PATH | O_DIRECTORY);
  try {
    if (!readlinkSync(`/proc/self/fd/${fd}`, "buffer").equals(parent)) {
      throw Object.assign(new Error("a directory on the way is a symlink"), { code: "ENOTDIR" });
    }
    return action(encode(`/proc/self/fd/${fd}/${basename(path)}`));
  } finally {
    closeSync(fd);
  }
}

/** Undefined where the path leads nowhere. */
export function ifPresent<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "ELOOP"].includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}

export function statOf(path: string): BigIntStats | undefined {
  return ifPresent(() => at(path, (name) => lstatSync(name, { bigint: true, throwIfNoEntry: false })));
}

export function linkTarget(path: string): string {
  return decode(at(path, (name) => readlinkSync(name, "buffer")));
}

/** Opening does not block, even if the file has become a pipe. */
export function openFile(path: string): number {
  return at(path, (name) => openSync(name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
}

export function using<T>(fd: number, action: (fd: number) => T): T {
  try {
    return action(fd);
  } finally {
    closeSync(fd);
  }
}

export function namesIn(directory: string): string[] {
  const list = (fd: number) => readdirSync(`/proc/self/fd/${fd}`, "buffer").map(decode);
  return ifPresent(() => using(openFile(directory), list)) ?? [];
}

/** Undefined unless it is a regular file of at most `limit` bytes. */
export function readSmall(path: string, limit = 1 << 20): Buffer | undefined {
  const read = (fd: number) => {
    const status = fstatSync(fd);
    return status.isFile() && status.size <= limit ? readFileSync(fd) : undefined;
  };
  return ifPresent(() => using(openFile(path), read));
}

/** For git's small files. Git, too, goes on without one that it may not read. */
export function readable(path: string): Buffer | undefined {
  try {
    return readSmall(path);
  } catch {
    return undefined;
  }
}

/** A reader sees the old content or the new. When `durable`, so does one after a power cut. */
export function replaceFile(path: string, content: string, durable: boolean): void {
  writeFileSync(`${path}.new`, content, { mode: 0o600, flush: durable });
  renameSync(`${path}.new`, path);
  if (durable) flushDirectory(dirname(path));
}

export const flushDirectory = (path: string) => using(openSync(path, "r"), fsyncSync);

let ownsAllIds: boolean | undefined;

/** Root of the machine, and not merely of a user namespace. */
export function isRoot(): boolean {
  ownsAllIds ??= process.geteuid?.() === 0 && readFileSync("/proc/self/uid_map", "utf8").includes(" 4294967295");
  return ownsAllIds;
}

let lastPause = 0;

/** Long loops call this, so that the gateways of other sandboxes in this process keep being served. */
export async function breathe(): Promise<void> {
  if (Date.now() - lastPause < 10) return;
  await new Promise(setImmediate);
  lastPause = Date.now();
}
