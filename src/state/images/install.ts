/** Turns a configuration and its layers, from wherever they come, into an image of the store. */
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { setImmediate as breathe } from "node:timers/promises";
import { helper } from "../workspace/helper.ts";
import { chainId, digestOf, hexOf, parseConfig, REBUILD, requireDigest } from "./documents.ts";
import { explain, imageError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { allImages, hold, type Image, namePath, recordPath, rootOf, storePath, underLock } from "./store.ts";
import { unpack } from "./unpack.ts";

export type Progress = (text: string) => void;

export interface Source {
  config: Buffer;
  /** How many layers it has, by its manifest. */
  count: number;
  /** Gives the files of the layers from this index on. Those below are in the store already. */
  layersFrom(first: number): Promise<string[]>;
  /** The digests of its downloads. */
  blobs?: string[];
}

export async function digestOfFile(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of fs.createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  return `sha256:${hash.digest("hex")}`;
}

/** Roots never change, so two of them can share their files. */
async function linkTree(from: string, to: string): Promise<void> {
  await breathe();
  for (const entry of fs.readdirSync(from, { withFileTypes: true })) {
    const [source, place] = [join(from, entry.name), join(to, entry.name)];
    if (!entry.isDirectory()) {
      fs.linkSync(source, place);
      continue;
    }
    fs.mkdirSync(place);
    fs.chmodSync(place, fs.statSync(source).mode);
    await linkTree(source, place);
  }
}

async function sizeOf(directory: string): Promise<number> {
  await breathe();
  let size = 0;
  for (const entry of fs.readdirSync(directory, { withFileTypes: true })) {
    const path = join(directory, entry.name);
    size += entry.isDirectory() ? await sizeOf(path) : fs.lstatSync(path).size;
  }
  return size;
}

/** The stored image with the most of these layers and no others, held for as long as the work lasts. */
function holdBase(layers: string[], work: string): Promise<Image | undefined> {
  return underLock(async () => {
    const isBase = (image: Image) => image.layers.every((id, n) => id === layers[n]) && fs.existsSync(rootOf(image));
    const [base] = allImages()
      .filter(isBase)
      .sort((a, b) => b.layers.length - a.layers.length);
    if (base) hold(base, work);
    return base;
  });
}

async function makeRoot(root: string, layers: string[], base: Image | undefined, source: Source, progress: Progress) {
  const first = base?.layers.length ?? 0;
  const files = await source.layersFrom(first);
  fs.mkdirSync(root);
  fs.chmodSync(root, 0o755);
  if (base) await linkTree(rootOf(base), root);
  const budget = { bytes: LIMITS.bytes - (base?.size ?? 0), entries: LIMITS.entries };
  for (const [index, file] of files.entries()) {
    const layer = `layer ${first + index + 1} of ${layers.length}`;
    progress(`unpacking ${layer}`);
    const digest = await unpack(file, root, budget).catch((error) => {
      throw explain(error, `${layer} cannot be unpacked`, REBUILD);
    });
    requireDigest(layers[first + index] ?? "", digest, `${layer}, once unpacked,`);
  }
}

/** `work` is the operation's own directory. With `holder`, the image is held from the moment that it is listed. */
export async function install(
  source: Source,
  names: string[],
  { work, progress, holder }: { work: string; progress: Progress; holder?: string },
): Promise<Image> {
  const { env, layers } = parseConfig(source.config);
  if (source.count !== layers.length) {
    throw imageError(`the manifest lists ${source.count} layers, and the configuration ${layers.length}`, REBUILD);
  }
  const stage = fs.mkdtempSync(join(work, "image-"));
  const root = join(stage, "root");
  const base = await holdBase(layers, work);
  const whole = base?.layers.length === layers.length ? base : undefined;
  if (!whole) await makeRoot(root, layers, base, source, progress);
  const image: Image = {
    ...{ id: digestOf(source.config), tree: hexOf(chainId(layers)), layers, env },
    blobs: source.blobs?.map(hexOf) ?? [],
    size: whole?.size ?? (await sizeOf(root)),
    added: new Date().toISOString(),
  };
  const records = [
    { path: recordPath(image.id), value: image },
    ...names.map((name) => ({ path: namePath(name), value: { name, id: image.id } })),
  ];
  for (const [n, { value }] of records.entries()) fs.writeFileSync(join(stage, `${n}`), JSON.stringify(value));
  // After a power cut, no record may lead to files that never reached the disk.
  const fd = fs.openSync(stage, "r");
  await helper("write the image to the disk", ["sync"], fd).finally(() => fs.closeSync(fd));
  await underLock(async () => {
    if (!fs.existsSync(rootOf(image))) fs.renameSync(root, storePath("trees", image.tree));
    for (const [n, { path }] of records.entries()) fs.renameSync(join(stage, `${n}`), path);
    if (holder) hold(image, holder);
  });
  return image;
}
