import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { isWithin } from "./paths.ts";

export const SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** The host's PATH without its relative entries, which would let a repository choose what we run. */
export function hostPath(): string[] {
  return (process.env.PATH ?? "")
    .split(":")
    .filter((entry) => isAbsolute(entry))
    .map((entry) => resolve(entry));
}

export function isExecutable(path: string): boolean {
  try {
    if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return false;
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Whether an existing path, or a directory on the way to it, really lies in `directory`, whatever links say. */
export function leadsThrough(path: string, directory: string): boolean {
  for (let at = path; at !== "/"; at = dirname(at)) if (isWithin(realpathSync.native(at), directory)) return true;
  return false;
}

/** A program of the host's. `untrusted` are directories that a workload or a cloned repository can put programs in. */
export function findTrusted(
  name: string,
  directories: string[],
  untrusted: (string | undefined)[],
): string | undefined {
  const isPlanted = (path: string) => untrusted.some((place) => place && place !== "/" && leadsThrough(path, place));
  return directories.map((directory) => join(directory, name)).find((path) => isExecutable(path) && !isPlanted(path));
}

export function findProgram(name: string, directories = SYSTEM_PATH): string | undefined {
  return directories.map((directory) => join(directory, name)).find(isExecutable);
}
