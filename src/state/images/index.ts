/** What a run needs of the store. Pulling is loaded only when an image is absent. */
import { absent, entriesOf, findAndHold, type Image, isId } from "./store.ts";

export { type Image, rootOf } from "./store.ts";

/** Removes what a pull, an import or a build left half done when it was killed. */
export async function sweepImages(): Promise<void> {
  if (entriesOf("work").length > 0) await (await import("./work.ts")).sweep();
}

/** Keeps a stored image from `remove` and `prune` for as long as `directory` exists. */
export async function holdImage(reference: string, directory: string): Promise<Image> {
  const image = await findAndHold(reference, directory);
  if (!image) throw absent(reference);
  return image;
}

/** Like `holdImage`, but a name that the store lacks is pulled. No program below `workspace` is run for that. */
export async function useImage(
  reference: string,
  options: { holder: string; workspace: string; progress(text: string): void },
): Promise<Image> {
  if (isId(reference)) return holdImage(reference, options.holder);
  return (await findAndHold(reference, options.holder)) ?? (await import("./pull.ts")).pullImage(reference, options);
}
