/** Where snapshots lie: `snapshots/ID.EXPIRY`. Every command sweeps here, so the name alone says what has expired. */
import { existsSync, mkdirSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { removeTree } from "../workspace/index.ts";

export interface Place {
  id: string;
  /** In milliseconds since 1970. */
  expiry: number;
}

const shelf = () => join(stateDirectory(), "snapshots");

export const directoryOf = ({ id, expiry }: Place) => join(shelf(), `${id}.${expiry}`);

export function places(): Place[] {
  return (existsSync(shelf()) ? readdirSync(shelf()) : []).flatMap((name) => {
    const [, id, expiry] = /^([\da-f]+)\.(\d+)$/.exec(name) ?? [];
    return id ? [{ id, expiry: Number(expiry) }] : [];
  });
}

/** One rename makes a whole snapshot appear. */
export function shelve(draft: string, place: Place): void {
  mkdirSync(shelf(), { recursive: true, mode: 0o700 });
  renameSync(draft, directoryOf(place));
}

/** It expires first, so that a removal that is cut off leaves nothing to restore, and the next sweep finishes it. */
export async function unshelve(place: Place): Promise<void> {
  const expired = directoryOf({ id: place.id, expiry: 0 });
  try {
    renameSync(directoryOf(place), expired);
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") throw error;
  }
  await removeTree(expired);
}

export async function sweepSnapshots(): Promise<void> {
  for (const place of places()) if (place.expiry <= Date.now()) await unshelve(place);
}
