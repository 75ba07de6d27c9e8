/** Lists images, and removes them. Nothing here writes a file, so it works on a full disk. */
import { randomUUID } from "node:crypto";
import { closeSync, renameSync, rmSync, statSync } from "node:fs";
import { tryLock } from "../workspace/helper.ts";
import { parseReference, shortName } from "./reference.ts";
import * as store from "./store.ts";
import { sweep } from "./work.ts";

export interface ListedImage {
  id: string;
  names: string[];
  size: number;
  added: string;
  /** A live run or a snapshot has it. */
  inUse: boolean;
}

function listed(): ListedImage[] {
  const [names, held] = [store.allNames(), store.heldIds()];
  const namesOf = (id: string) => names.flatMap((entry) => (entry.id === id ? shortName(entry.name) : [])).sort();
  return store
    .allImages()
    .map(({ id, size, added }) => ({ id, names: namesOf(id), size, added, inUse: held.has(id) }))
    .sort((a, b) => b.added.localeCompare(a.added));
}

export const listImages = () => store.underLock(async () => listed());

/** Under the lock. Names go first and files last, so that what is listed is whole at every moment. */
function drop(ids: string[]): void {
  for (const { name, id } of store.allNames()) if (ids.includes(id)) rmSync(store.namePath(name));
  const kept = store.allImages().filter(({ id }) => !ids.includes(id));
  const records = new Set(kept.map(({ id }) => store.recordPath(id)));
  for (const name of store.entriesOf("images")) {
    if (!records.has(store.storePath("images", name))) rmSync(store.storePath("images", name));
  }
  const used = new Set(kept.flatMap(({ tree, blobs }) => [tree, ...blobs]));
  for (const name of store.entriesOf("trees").filter((tree) => !used.has(tree))) {
    renameSync(store.storePath("trees", name), store.storePath("work", `old-${randomUUID()}`));
  }
  for (const name of store.entriesOf("blobs").filter((blob) => !used.has(blob) && !blob.endsWith(".partial"))) {
    // A pull that is under way has a link of its own.
    const path = store.storePath("blobs", name);
    if (statSync(path, { throwIfNoEntry: false })?.nlink === 1) rmSync(path);
  }
}

/** Takes a name away, or by an id all of them. The image goes with its last name, unless it is in use. */
export async function removeImage(reference: string): Promise<ListedImage & { removed: boolean }> {
  await sweep();
  const outcome = await store.underLock(async () => {
    const id = store.findImage(reference)?.id;
    const given = store.isId(reference) ? undefined : parseReference(reference).name;
    for (const { name } of store.allNames().filter((entry) => entry.id === id)) {
      if (name === (given ?? name)) rmSync(store.namePath(name));
    }
    const image = listed().find((candidate) => candidate.id === id);
    if (!image) throw store.absent(reference);
    const removed = image.names.length === 0 && !image.inUse;
    if (removed) drop([image.id]);
    return { ...image, removed };
  });
  await sweep();
  return outcome;
}

/** Removes what interrupted work left, and the unused images that have no name, or with `all` every unused one. */
export async function pruneImages({ all = false } = {}): Promise<ListedImage[]> {
  await sweep();
  const removed = await store.underLock(async () => {
    for (const name of store.entriesOf("blobs").filter((blob) => blob.endsWith(".partial"))) {
      const lock = await tryLock(store.storePath("blobs", name));
      if (lock === undefined) continue;
      rmSync(store.storePath("blobs", name), { force: true });
      closeSync(lock);
    }
    const unused = listed().filter(({ names, inUse }) => !inUse && (all || names.length === 0));
    drop(unused.map(({ id }) => id));
    return unused;
  });
  await sweep();
  return removed;
}
