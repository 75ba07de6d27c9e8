/** Finds the applies that were cut off. Every command asks, so they are indexed rather than searched for. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readlinkSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { stateDirectory } from "../../paths.ts";
import { ifPresent } from "./files.ts";
import { withLock } from "./helper.ts";

const index = () => join(stateDirectory(), "applying");
const entryOf = (directory: string) => join(index(), createHash("sha256").update(directory).digest("hex"));

export const journalOf = (directory: string) => join(directory, "journal.json");

/** Call before the journal is first written. */
export function announceApply(directory: string): void {
  mkdirSync(index(), { recursive: true, mode: 0o700 });
  retractApply(directory);
  symlinkSync(directory, entryOf(directory));
}

export function retractApply(directory: string): void {
  rmSync(entryOf(directory), { force: true });
}

/** The caller holds the directory's lock. */
export async function settleJournal(directory: string): Promise<void> {
  if (existsSync(journalOf(directory))) (await import("./journal.ts")).recover(directory);
}

/** Undoes each `apply` that was cut off before it completed, and tidies up after those that were cut off later. */
export async function recoverApplies(): Promise<void> {
  const settle = async (entry: string) => {
    const directory = ifPresent(() => readlinkSync(entry));
    if (!directory || !existsSync(directory)) return rmSync(entry, { force: true });
    await withLock(directory, async () => {
      await settleJournal(directory);
      rmSync(entry, { force: true });
    });
  };
  const entries = ifPresent(() => readdirSync(index())) ?? [];
  await Promise.all(entries.map((name) => settle(join(index(), name))));
}
