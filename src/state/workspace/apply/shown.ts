/** Binds an apply to what a person read, since a live sandbox can rewrite a file between the two. */
import { sha256 } from "../contents.ts";
import { modeOf } from "../git/index-file.ts";
import type { Item, Review } from "../review/review.ts";
import type { Change } from "../types.ts";

export interface ShownChange extends Change {
  /** Its part of the patch. Empty where a patch cannot show it. */
  patch: string;
  /** Stands for exactly this change. Absent for one that was not read, which `shown` therefore cannot cover. */
  stamp?: string;
}

async function substanceOf({ contents }: Review, { path, delta, git }: Item): Promise<unknown> {
  if (git) {
    const { directory, index, refs } = git;
    if (path !== `${directory}/index`) return refs.find(({ name }) => path === `${directory}/${name}`)?.next ?? "";
    return index?.names.map((name) => [name, index.next.get(name)?.map((entry) => [modeOf(entry), entry.id])]) ?? "";
  }
  if (delta?.next.type !== "file") return delta?.next;
  const hash = await contents.hash(delta.next);
  return hash && [hash, delta.next.mode & 0o777];
}

export async function stampOf(review: Review, item: Item): Promise<string | undefined> {
  const substance = await substanceOf(review, item);
  if (substance === undefined) return undefined;
  return sha256(Buffer.from(JSON.stringify([item.path, item.change.status, substance]))).slice(0, 32);
}

/** The paths of those among `items` that no stamp in `shown` stands for. Their content must be held still. */
export async function unshown(review: Review, items: Item[], shown: string[]): Promise<string[]> {
  const stamps = new Set<string | undefined>(shown);
  const paths: string[] = [];
  for (const item of items) {
    const stamp = await stampOf(review, item);
    if (!stamp || !stamps.has(stamp)) paths.push(item.path);
  }
  return paths;
}
