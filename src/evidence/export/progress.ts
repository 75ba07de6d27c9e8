/** How far a run's events have been delivered: a file for each destination, in `runs/<id>/export/`. */
import { hash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { Destination } from "../../policy/log.ts";
import { logPath } from "../head.ts";

export interface Progress {
  /** With the sources of its secrets, never their values. */
  destination: Destination;
  /** Every event up to this `seq` has been taken. */
  delivered: number;
}

const directoryOf = (run: string) => join(dirname(logPath(run)), "export");

export function saveProgress(run: string, progress: Progress): void {
  const { kind, url } = progress.destination;
  const path = join(directoryOf(run), `${kind}-${hash("sha256", url).slice(0, 16)}.json`);
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.${process.pid}`, JSON.stringify({ version: 1, ...progress }), { mode: 0o600 });
  renameSync(`${path}.${process.pid}`, path);
}

export function savedProgress(run: string): Progress[] {
  const names = existsSync(directoryOf(run)) ? readdirSync(directoryOf(run)) : [];
  return names.flatMap((name) => {
    if (!name.endsWith(".json")) return [];
    const path = join(directoryOf(run), name);
    try {
      const { version, destination, delivered } = JSON.parse(readFileSync(path, "utf8"));
      if (version !== 1) throw new Error("it is from another release");
      return { destination, delivered };
    } catch (cause) {
      const fix = "Remove it, and name the destination again. Its events are then sent from the start.";
      throw new CofferdamError("log", `cannot read ${path}: ${messageOf(cause)}`, { fix, cause });
    }
  });
}
