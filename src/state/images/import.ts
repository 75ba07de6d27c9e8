/** Reads an OCI layout or what `docker save` writes, as a directory or an archive. */
import { mkdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { resolveInRoot, statusOf } from "../../in-root.ts";
import { formatSize } from "../../policy/units.ts";
import {
  type Descriptor,
  digestOf,
  findManifest,
  hexOf,
  indexSchema,
  parseDocument,
  REBUILD,
  requireDigest,
} from "./documents.ts";
import { explain, imageError } from "./errors.ts";
import { digestOfFile, install, type Progress, type Source } from "./install.ts";
import { LIMITS } from "./limits.ts";
import { parseReference } from "./reference.ts";
import { type Image, isId } from "./store.ts";
import { unpack } from "./unpack.ts";
import { withWork } from "./work.ts";

const EXPECTED = "Give an OCI layout, or an archive from docker save, podman save or skopeo copy.";
const savedSchema = z.array(
  z.object({ Config: z.string(), RepoTags: z.nullish(z.array(z.string())), Layers: z.array(z.string()) }),
);

interface Found {
  names: string[];
  open(): Promise<Source>;
}

export function nameFor(text: string): string {
  if (isId(text) || text.includes("@")) {
    throw imageError(`${text} reads as a digest, which only its content can give`, "Use a name such as tools:1.");
  }
  return parseReference(text).name;
}

function fileIn(root: string, name: string): string {
  const path = root + resolveInRoot(root, name);
  if (statusOf(path)?.isFile()) return path;
  throw imageError(`the image lacks its file ${name}`, REBUILD);
}

function documentIn(root: string, name: string): Buffer {
  const path = fileIn(root, name);
  if (statSync(path).size <= LIMITS.document) return readFileSync(path);
  throw imageError(`${name} is larger than ${formatSize(LIMITS.document)}`, REBUILD);
}

async function openLayout(root: string, manifests: Descriptor[]): Promise<Source> {
  const blob = (digest: string) => `blobs/sha256/${hexOf(digest)}`;
  const read = async (digest: string) => documentIn(root, blob(digest));
  const manifest = await findManifest(Buffer.from(JSON.stringify({ schemaVersion: 2, manifests })), read);
  const config = await read(manifest.config.digest);
  requireDigest(manifest.config.digest, digestOf(config), "the image's configuration");
  const layersFrom = async (first: number) => {
    const files: string[] = [];
    for (const [index, { digest }] of manifest.layers.entries()) {
      const file = fileIn(root, blob(digest));
      requireDigest(digest, await digestOfFile(file), `layer ${index + 1}`);
      files.push(file);
    }
    return files.slice(first);
  };
  return { config, count: manifest.layers.length, layersFrom };
}

/** A layout's own name for an image is often a bare tag, which names nothing in a store. */
function inLayout(root: string): Found[] {
  const { manifests } = parseDocument(indexSchema, documentIn(root, "index.json"), "index.json");
  const groups = new Map<string, Descriptor[]>();
  for (const entry of manifests) {
    const { "io.containerd.image.name": full, "org.opencontainers.image.ref.name": own } = entry.annotations ?? {};
    const label = full ?? own ?? "";
    groups
      .set(label, groups.get(label) ?? [])
      .get(label)
      ?.push(entry);
  }
  // Beside named images, the nameless entries are signatures and attestations.
  if (groups.size > 1) groups.delete("");
  return [...groups].map(([label, group]) => ({ names: label ? [label] : [], open: () => openLayout(root, group) }));
}

function inSaved(root: string): Found[] {
  const images = parseDocument(savedSchema, documentIn(root, "manifest.json"), "manifest.json");
  return images.map(({ Config, RepoTags, Layers }) => ({
    names: RepoTags ?? [],
    async open() {
      const config = documentIn(root, Config);
      const claimed = /([\da-f]{64})(\.json)?$/.exec(Config)?.[1];
      if (claimed) requireDigest(`sha256:${claimed}`, digestOf(config), "the image's configuration");
      const layersFrom = async (first: number) => Layers.slice(first).map((name) => fileIn(root, name));
      return { config, count: Layers.length, layersFrom };
    },
  }));
}

async function openRoot(path: string, work: string): Promise<string> {
  const status = statSync(path);
  if (status.isDirectory()) return realpathSync(path);
  if (!status.isFile()) throw imageError(`${path} is no file or directory`, "Save the archive to a file first.");
  const root = join(work, "archive");
  mkdirSync(root);
  await unpack(path, root, { ...LIMITS });
  return root;
}

export interface ImportOptions {
  /** In place of the names that it carries. */
  name?: string;
  /** Of several images, the one that carries this name or tag. */
  select?: string;
  progress?: Progress;
}

/** Gives each image that was added. */
export async function importImages(path: string, { name, select, progress = () => {} }: ImportOptions = {}) {
  const given = name === undefined ? undefined : [nameFor(name)];
  return withWork(async (work) => {
    const root = await openRoot(path, work);
    const has = (file: string) => statusOf(join(root, file));
    // An archive with both is Docker's, whose own list has each image once, with all of its names.
    const all = has("manifest.json") ? inSaved(root) : has("index.json") ? inLayout(root) : [];
    if (all.length === 0) throw imageError(`${path} holds no image`, EXPECTED);
    const isSelected = (own: string) => !select || own === select || own.endsWith(`/${select}`);
    const found = all.filter(({ names }) => !select || names.some(isSelected));
    const fullNames = ({ names }: Found) => names.filter((own) => /[:/]/.test(own) && !own.includes("@"));
    if (found.length !== 1 && (given || found.length === 0 || found.some((one) => fullNames(one).length === 0))) {
      const names = all.flatMap((one) => one.names).join(", ");
      throw imageError(`${path} holds ${all.length} images: ${names}`, "Choose one with --select NAME.");
    }
    const added: Image[] = [];
    for (const one of found) {
      const names = given ?? fullNames(one).map(nameFor);
      if (names.length === 0) throw imageError(`the image in ${path} has no name`, "Give it one after the path.");
      added.push(await install(await one.open(), names, { work, progress }));
    }
    return added;
  }).catch((error) => {
    throw explain(error, `cannot import ${path}`, EXPECTED);
  });
}
