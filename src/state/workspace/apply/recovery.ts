/** Finds the applies and discards that were cut off. Every command asks, so they are indexed rather than searched for. */
import { createHash } from "node:crypto";
import { closeSync, existsSync, mkdirSync, readdirSync, readlinkSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { stateDirectory } from "../../../paths.ts";
import { flushDirectory, ifPresent } from "../files.ts";
import { removeTree, tryLock, withLock } from "../helper.ts";
import { dropState, hasState } from "../state.ts";

const index = () => join(stateDirectory(), "applying");
const entryOf = (directory: string) => join(index(), createHash("sha256").update(directory).digest("hex"));

export const journalOf = (directory: string) => join(directory, "journal.json");

/** Call under the directory's lock, before the first change that must not be left halfway. */
export function announce(directory: string, durable = false): void {
  mkdirSync(index(), { recursive: true, mode: 0o700 });
  retract(directory);
  symlinkSync(directory, entryOf(directory));
  if (durable) flushDirectory(index());
}

export function retract(directory: string): void {
  rmSync(entryOf(directory), { force: true });
}

/** The state goes first, so that a removal that is cut off does not look like a run that deleted its files. */
export async function removeWork(directory: string): Promise<void> {
  dropState(directory);
  await removeTree(directory);
  retract(directory);
}

/** The caller holds the directory's lock. */
export async function settleJournal(directory: string): Promise<void> {
  if (existsSync(journalOf(directory))) (await import("./journal.ts")).recover(directory);
}

async function settle(directory: string): Promise<void> {
  await settleJournal(directory);
  if (hasState(directory)) retract(directory);
  else await removeWork(directory);
}

/** It waits for whoever has a journal there, since the workspace may be half written until that one is done. */
export async function recoverApply(directory: string): Promise<void> {
  try {
    if (existsSync(journalOf(directory))) return await withLock(directory, () => settle(directory));
    const lock = await tryLock(directory);
    if (lock !== undefined) await settle(directory).finally(() => closeSync(lock));
  } catch (error) {
    if (existsSync(directory)) throw error;
  }
  if (!existsSync(directory)) retract(directory);
}

/** Undoes each `apply` that was cut off before it completed, and tidies up after those that were cut off later. */
export async function recoverApplies(): Promise<void> {
  const entries = ifPresent(() => readdirSync(index())) ?? [];
  const directories = entries.flatMap((name) => ifPresent(() => readlinkSync(join(index(), name))) ?? []);
  await Promise.all(directories.map(recoverApply));
}
