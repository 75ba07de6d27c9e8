/** A live run's work as a snapshot holds it: the directory that the run would leave if it ended now. */
import { rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { isWithin } from "../../paths.ts";
import type { Review } from "./review/review.ts";
import { readVersioned, type State, upperOf, writeState } from "./state.ts";

const SAVED = "saved.json";

export type Pack = (directory: string, names: string[]) => Promise<void>;

/** Neither the masks nor the early copy of the host's files go in. */
export async function save(review: Review, pack: Pack): Promise<void> {
  const { directory } = review;
  const state = await review.asEnded();
  try {
    writeFileSync(join(directory, SAVED), JSON.stringify({ ...state, directory }), { mode: 0o600 });
    await pack(directory, [SAVED, "manifest", "kept", ...state.roots.map((_, n) => basename(upperOf(directory, n)))]);
  } finally {
    rmSync(join(directory, SAVED), { force: true });
  }
}

/** Makes an unpacked copy into a directory that a run can continue from. */
export function adopt(directory: string): void {
  const { directory: origin, ...state } = readVersioned<State & { directory: string }>(join(directory, SAVED));
  for (const version of [...Object.values(state.bases), ...Object.values(state.ended ?? {})]) {
    if (version.type !== "file" || !isWithin(version.source, origin)) continue;
    version.source = directory + version.source.slice(origin.length);
  }
  writeState(directory, state);
}
