/** Entries appear whole or not at all, so any number of processes can fill the cache at once. */
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";

const ABANDONED_MS = 3_600_000;
const filling = new Map<string, Promise<string>>();

export function cacheDirectory(): string {
  const { COFFERDAM_VM_CACHE } = process.env;
  const directory = COFFERDAM_VM_CACHE ? resolve(COFFERDAM_VM_CACHE) : join(stateDirectory(), "cache/microvm");
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  return directory;
}

/** The entries whose names start with `prefix`, the last used first. */
export function entries(prefix: string): { path: string; used: number }[] {
  const directory = cacheDirectory();
  return readdirSync(directory)
    .filter((name) => name.startsWith(prefix))
    .map((name) => join(directory, name))
    .map((path) => ({ path, used: statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
    .sort((one, other) => other.used - one.used);
}

const remove = (path: string) => rmSync(path, { recursive: true, force: true });
const workDirectory = () => mkdtempSync(join(cacheDirectory(), "work-"));

export function discard(path: string): void {
  const work = workDirectory();
  try {
    renameSync(path, join(work, "discarded"));
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") throw error;
  } finally {
    remove(work);
  }
}

async function fill(path: string, make: (entry: string, work: string) => Promise<void>): Promise<string> {
  for (const left of entries("work-")) if (Date.now() - left.used > ABANDONED_MS) remove(left.path);
  const work = workDirectory();
  try {
    await make(join(work, "entry"), work);
    renameSync(join(work, "entry"), path);
  } catch (error) {
    // Another process was quicker, and its entry is as good.
    if (!existsSync(path)) throw error;
  } finally {
    remove(work);
  }
  return path;
}

/** The entry's path. `make` creates the directory `entry` if there is none, and may leave anything in `work`. */
export async function cached(name: string, make: (entry: string, work: string) => Promise<void>): Promise<string> {
  const path = join(cacheDirectory(), name);
  if (existsSync(path)) return path;
  const pending = filling.get(path) ?? fill(path, make).finally(() => filling.delete(path));
  filling.set(path, pending);
  return pending;
}
