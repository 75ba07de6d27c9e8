/** Private directories for what is not finished. The kernel's lock tells a live one from what a crash left. */
import { closeSync, mkdtempSync, openSync } from "node:fs";
import { errnoOf } from "../../errors.ts";
import { helper, removeTree } from "../workspace/helper.ts";
import { entriesOf, storePath, underLock } from "./store.ts";

/** The descriptor that holds the lock, or undefined if another has it or the path is gone. */
export async function tryLock(path: string, flags = "r"): Promise<number | undefined> {
  let fd: number;
  try {
    fd = openSync(path, flags, 0o600);
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
  let locked = false;
  try {
    locked = (await helper(`lock ${path}`, ["try-lock"], fd)).length > 0;
    return locked ? fd : undefined;
  } finally {
    if (!locked) closeSync(fd);
  }
}

async function discard(path: string, lock: number | undefined): Promise<void> {
  if (lock !== undefined) await removeTree(path).finally(() => closeSync(lock));
}

/** Removes all work that nobody is doing. Only the claim needs the store's lock, so runs start meanwhile. */
export async function sweep(): Promise<void> {
  for (const name of entriesOf("work")) {
    const path = storePath("work", name);
    await discard(path, await underLock(() => tryLock(path)));
  }
}

export async function withWork<Result>(action: (directory: string) => Promise<Result>): Promise<Result> {
  await sweep();
  const [directory, lock] = await underLock(async () => {
    const path = mkdtempSync(storePath("work", "new-"));
    return [path, await tryLock(path)] as const;
  });
  try {
    return await action(directory);
  } finally {
    await discard(directory, lock);
  }
}
