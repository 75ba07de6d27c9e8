/**
 * Makes a list of steps happen wholly or not at all. New files are staged first and old ones are moved aside, not
 * deleted, so each step can be undone from what is on the disk, however far it got. Writing the state commits, or
 * dropping it if nothing is left to apply.
 */
import { execFileSync } from "node:child_process";
import {
  type BigIntStats,
  chmodSync,
  chownSync,
  fsyncSync,
  linkSync,
  lstatSync,
  mkdirSync,
  renameSync,
  rmdirSync,
  rmSync,
  unlinkSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { errnoOf, isDiskFull } from "../../../errors.ts";
import { HELPER_PATH } from "../../../paths.ts";
import { at, ifPresent, isRoot, namesIn, openFile, replaceFile, statOf, using } from "../files.ts";
import { hasState, readState, readVersioned } from "../state.ts";
import { journalOf, retract } from "./recovery.ts";

export interface Ownership {
  mode: number;
  uid: number;
  gid: number;
}

/** `slot` is the file's place in a staging directory, and `mark` tells that file from any later one. */
export type Step =
  | { action: "displace"; path: string; slot: string; mark: string; changed: string | undefined }
  | { action: "place"; path: string; slot: string; mark: string }
  | ({ action: "mkdir" | "rmdir"; path: string } & Ownership);

export interface Journal {
  version: 1;
  id: string;
  stages: string[];
  steps: Step[];
}

/** The host changed a path between our look at it and our write. */
export class Overtaken extends Error {
  readonly path: string;

  constructor(path: string) {
    super("it changed on the host during the apply");
    this.path = path;
  }
}

/** Past this many files, one flush of the whole file system is quicker than one for each. */
const SEPARATE_FLUSHES = 64;

/** Leaves out the change time, which moving a file alters. */
export const markOf = (status: BigIntStats | undefined) =>
  status ? `${status.ino} ${status.size} ${status.mtimeNs}` : "";

export function writeJournal(directory: string, journal: Journal): void {
  replaceFile(journalOf(directory), JSON.stringify(journal), true);
}

/** `stages` has a directory on each file system that holds one of `paths`. */
export function flush(paths: string[], stages: string[]): void {
  const whole = (fd: number) => execFileSync(HELPER_PATH, ["workspace", "sync"], { stdio: [fd, "ignore", "pipe"] });
  if (paths.length > SEPARATE_FLUSHES) for (const stage of stages) using(openFile(stage), whole);
  else for (const path of paths) ifPresent(() => using(openFile(path), fsyncSync));
}

/** Fails with EEXIST rather than replace a file. */
function move(from: string, to: string): void {
  at(from, (source) =>
    at(to, (target) => {
      try {
        linkSync(source, target);
        unlinkSync(source);
      } catch (error) {
        // Some file systems have no hard links, nobody may link to another user's file, and an undo may have no room for one.
        if (!["EPERM", "ENOTSUP"].includes(errnoOf(error) ?? "") && !isDiskFull(error)) throw error;
        if (lstatSync(target, { throwIfNoEntry: false })) throw Object.assign(error as Error, { code: "EEXIST" });
        renameSync(source, target);
      }
    }),
  );
}

function makeDirectory(path: string, { mode, uid, gid }: Ownership, exactly: boolean): void {
  at(path, (name) => mkdirSync(name, mode));
  using(openFile(path), (fd) => {
    if (isRoot()) chownSync(`/proc/self/fd/${fd}`, uid, gid);
    if (exactly) chmodSync(`/proc/self/fd/${fd}`, mode);
  });
}

function removeIfEmpty(path: string): void {
  try {
    ifPresent(() => at(path, rmdirSync));
  } catch (error) {
    if (errnoOf(error) !== "ENOTEMPTY") throw error;
  }
}

function perform(step: Step): void {
  if (step.action === "displace") {
    const status = statOf(step.path);
    const isSame = markOf(status) === step.mark && (!step.changed || String(status?.ctimeNs) === step.changed);
    if (!isSame) throw new Overtaken(step.path);
    at(step.path, (from) => at(step.slot, (to) => renameSync(from, to)));
  } else if (step.action === "place") move(step.slot, step.path);
  else if (step.action === "mkdir") makeDirectory(step.path, step, false);
  else removeIfEmpty(step.path);
}

/** Never waits on the event loop, so that no signal handler runs between two steps. */
export function performAll({ steps, stages }: Journal): void {
  for (const step of steps) {
    try {
      perform(step);
    } catch (error) {
      if (["EEXIST", "ENOENT", "ENOTDIR"].includes(errnoOf(error) ?? "")) throw new Overtaken(step.path);
      throw Object.assign(error as Error, { path: step.path });
    }
  }
  flush([...new Set(steps.map((step) => dirname(step.path)))], stages);
  for (const step of steps) {
    // An editor may have had the file open, or saved it in the moment before it was moved.
    if (step.action === "displace" && markOf(statOf(step.slot)) !== step.mark) throw new Overtaken(step.path);
  }
}

/** If someone has since put another file there, both are kept. */
function restore(slot: string, path: string, workspace: string): void {
  const original = statOf(slot);
  if (!original || statOf(path)?.ino === original.ino) return;
  const parent = statOf(dirname(path))?.isDirectory() ? dirname(path) : workspace;
  const spare = join(parent, `${basename(path).slice(0, 60)}.before-apply`);
  let free = parent === dirname(path) ? path : spare;
  for (let n = 1; statOf(free); n++) free = n === 1 ? spare : `${spare}-${n}`;
  move(slot, free);
}

function undo(step: Step, workspace: string): void {
  if (step.action === "displace") restore(step.slot, step.path, workspace);
  else if (step.action === "place") {
    if (markOf(statOf(step.path)) === step.mark) at(step.path, unlinkSync);
  } else if (step.action === "mkdir") removeIfEmpty(step.path);
  else if (!statOf(step.path)) ifPresent(() => makeDirectory(step.path, step, true));
}

/** Undoes the journal's steps unless they were committed, and removes its traces. It can be cut off and run again. */
export function recover(directory: string): void {
  const { id, stages, steps } = readVersioned<Journal>(journalOf(directory));
  const state = hasState(directory) ? readState(directory) : undefined;
  if (state && state.journal !== id) {
    for (const step of steps.toReversed()) undo(step, state.path);
    flush([...new Set(steps.map((step) => dirname(step.path)))], stages.filter(statOf));
  }
  for (const stage of stages) {
    for (const name of namesIn(stage)) at(join(stage, name), (file) => rmSync(file, { recursive: true }));
    removeIfEmpty(stage);
  }
  rmSync(journalOf(directory));
  // Without a state, the directory itself has still to go.
  if (state) retract(directory);
}
