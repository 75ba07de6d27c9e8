/**
 * The store, in `images/v1` of the state directory. What it lists is whole: each part is made in `work/` and renamed
 * into place under the store's lock.
 *
 *   images/ID     an image's record, by the digest of its configuration
 *   names/HASH    a name, and the image that has it
 *   trees/CHAIN   a stack of layers, unpacked into one root that is never changed again
 *   blobs/DIGEST  a layer as it was downloaded; DIGEST.partial until it is verified
 *   holds/ID.HASH a link to a directory, such as a run's or a snapshot's, for whose lifetime the image stays
 *   work/RANDOM   one operation's own, locked while its process lives
 */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { withLock } from "../workspace/helper.ts";
import { imageError } from "./errors.ts";
import { parseReference } from "./reference.ts";

const PARTS = ["images", "names", "trees", "blobs", "holds", "work"] as const;
type Part = (typeof PARTS)[number];

export interface Image {
  /** The digest of its configuration. */
  id: string;
  /** The name of its root in `trees/`. */
  tree: string;
  /** The digests of its unpacked layers, the lowest first. */
  layers: string[];
  /** The names of its downloads in `blobs/`. */
  blobs: string[];
  /** Each as NAME=VALUE. */
  env: string[];
  /** Of its files, in bytes. */
  size: number;
  added: string;
}

export const storePath = (part: Part | "", name = "") => join(stateDirectory(), "images/v1", part, name);
export const entriesOf = (part: Part) => (existsSync(storePath(part)) ? readdirSync(storePath(part)) : []);
const hash = (text: string) => createHash("sha256").update(text).digest("hex");
export const namePath = (name: string) => storePath("names", hash(name));
export const recordPath = (id: string) => storePath("images", id.slice("sha256:".length));
export const rootOf = ({ tree }: Image) => storePath("trees", tree);

export function underLock<Result>(action: () => Promise<Result>): Promise<Result> {
  for (const part of PARTS) mkdirSync(storePath(part), { recursive: true, mode: 0o700 });
  return withLock(storePath(""), action);
}

/** A damaged record counts as absent, so that its image can be pulled again and `prune` takes it. */
function read<Value>(path: string): Value | undefined {
  try {
    return JSON.parse(readFileSync(path, "utf8"));
  } catch (error) {
    if (error instanceof SyntaxError || errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

export const allImages = () => entriesOf("images").flatMap((name) => read<Image>(storePath("images", name)) ?? []);
export const allNames = () =>
  entriesOf("names").flatMap((name) => read<{ name: string; id: string }>(storePath("names", name)) ?? []);

/** An id, or its first digits. No name looks like either. */
export const isId = (reference: string) => /^(sha256:)?[\da-f]{12,64}$/.test(reference);

export function findImage(reference: string): Image | undefined {
  const id = isId(reference) ? fullId(reference) : read<{ id: string }>(namePath(parseReference(reference).name))?.id;
  const image = id === undefined ? undefined : read<Image>(recordPath(id));
  return image && existsSync(rootOf(image)) ? image : undefined;
}

function fullId(reference: string): string | undefined {
  const [match, other] = entriesOf("images").filter((name) => name.startsWith(reference.replace("sha256:", "")));
  if (other) throw imageError(`${reference} begins more than one image's id`, "Give more of it.");
  return match && `sha256:${match}`;
}

export function absent(reference: string) {
  return imageError(`there is no image ${reference} in the store`, "See what there is: cofferdam image list");
}

/** Under the lock. Also drops the holds that have lapsed. */
export function heldIds(): Set<string> {
  const held = new Set<string>();
  for (const name of entriesOf("holds")) {
    if (existsSync(storePath("holds", name))) held.add(`sha256:${name.split(".")[0]}`);
    else rmSync(storePath("holds", name));
  }
  return held;
}

/** Under the lock. */
export function hold({ id }: Image, directory: string): void {
  const link = storePath("holds", `${id.slice("sha256:".length)}.${hash(directory)}`);
  rmSync(link, { force: true });
  symlinkSync(directory, link);
}

/** Keeps an image in the store for as long as `directory` exists. Undefined if it is not there. */
export function findAndHold(reference: string, directory: string): Promise<Image | undefined> {
  return underLock(async () => {
    heldIds();
    const image = findImage(reference);
    if (image) hold(image, directory);
    return image;
  });
}
