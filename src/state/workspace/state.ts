/** What a run keeps about its workspace, outside the sandbox's reach. */
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import { flushDirectory, replaceFile } from "./files.ts";
import type { Repository } from "./git/layout.ts";

export interface FileVersion {
  type: "file";
  mode: number;
  size: number;
  /** Where the content is: in the upper layer, among the kept copies, or on the host. */
  source: string;
  /** Set for a source on the host: the change time at which it held this content. */
  changed?: string;
  hash?: string;
}

/** What a path holds at one moment. `lost` is a file that the host changed before its content could be kept. */
export type Version =
  | FileVersion
  | { type: "symlink"; target: string }
  | { type: "directory"; mode: number }
  | { type: "absent" | "special" | "lost" };

export const ABSENT: Version = { type: "absent" };

/** A path, absolute, at which the sandbox's view differs from the baseline. */
export interface Delta {
  path: string;
  base: Version;
  next: Version;
  /** A live sandbox reads the host's file through a renamed directory. */
  inUse?: true;
}

export interface State {
  version: 1;
  path: string;
  /** When the walk began, in nanoseconds. A file with an earlier change time is as the manifest found it. */
  stamp: string;
  /** Which extended attributes the overlay uses. */
  namespace: "trusted" | "user";
  /** The workspace, then git directories outside it. Changes to `borrowed` object stores are dropped. */
  roots: { path: string; borrowed?: true }[];
  repository?: Repository;
  /** Paths that were hidden or blanked. */
  hidden: string[];
  protect: string[];
  /** Baselines that replace the manifest's: of masked files, of kept copies, and of what was applied. */
  bases: Record<string, Version>;
  /** Paths that were applied from the live upper layer. */
  applied: string[];
  /** In place of whiteouts, where the upper layer is fetched from a server. */
  deleted?: string[];
  /** Git directories that the sandbox deleted and made anew. */
  replaced: string[];
  /** The journal of the last apply that completed. */
  journal?: string;
  /** The sandbox's side of each delta, once it has ended. */
  ended?: Record<string, Version>;
  /** The directory that this run's first changes came from. They are this run's once that has no state. */
  from?: string;
  /** The directory of the run that is taking this one's changes over. */
  heir?: string;
}

const fileOf = (directory: string) => join(directory, "state.json");

export const upperOf = (directory: string, root: number) => join(directory, `upper-${root}`);

export const hasState = (directory: string) => existsSync(fileOf(directory));

export function readState(directory: string): State {
  return readVersioned(fileOf(directory));
}

export function readVersioned<T>(file: string): T {
  let stored: T & { version?: number };
  try {
    stored = JSON.parse(readFileSync(file, "utf8"));
  } catch (cause) {
    throw new CofferdamError("workspace", `cannot read ${file}: ${messageOf(cause)}`, {
      fix: "The sandbox's files are in upper-0 beside it. Copy what you need, then discard the run.",
      cause,
    });
  }
  if (stored?.version === 1) return stored;
  throw new CofferdamError("workspace", `${file} is in a format that this release does not know`, {
    fix: "Use the release of Cofferdam that made the run.",
  });
}

export function writeState(directory: string, state: State, durable = false): void {
  replaceFile(fileOf(directory), JSON.stringify(state), durable);
}

/** From then on the directory holds no work, and whatever is in it may be removed. */
export function dropState(directory: string, durable = false): void {
  rmSync(fileOf(directory), { force: true });
  if (durable) flushDirectory(directory);
}
