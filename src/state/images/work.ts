/** Private directories for what is not finished. The kernel's lock tells a live one from what a crash left. */
import { closeSync, mkdtempSync } from "node:fs";
import { removeTree, tryLock } from "../workspace/helper.ts";
import { entriesOf, storePath, underLock } from "./store.ts";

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
