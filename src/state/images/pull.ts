import { join } from "node:path";
import { type Descriptor, digestOf, findManifest, hexOf, requireDigest } from "./documents.ts";
import { fetchLayer, patiently } from "./download.ts";
import { explain } from "./errors.ts";
import { install, type Progress } from "./install.ts";
import { DIGEST, parseReference, shortName } from "./reference.ts";
import { Registry } from "./registry.ts";
import type { Image } from "./store.ts";
import { withWork } from "./work.ts";

const AT_ONCE = 3;
const REPORT_EVERY_MS = 2000;

export const megabytes = (bytes: number) => `${(bytes / 1e6).toFixed(1)} MB`;

async function fetchLayers(registry: Registry, layers: Descriptor[], work: string, progress: Progress) {
  const queue = [...new Map(layers.map((layer) => [layer.digest, layer])).values()];
  const total = queue.reduce((sum, { size }) => sum + size, 0);
  const present = new Map<string, number>();
  progress(`downloading ${megabytes(total)}`);
  const timer = setInterval(() => {
    const bytes = [...present.values()].reduce((sum, size) => sum + size, 0);
    progress(`downloaded ${megabytes(bytes)} of ${megabytes(total)}`);
  }, REPORT_EVERY_MS);
  const failures: unknown[] = [];
  const worker = async () => {
    for (let layer = queue.shift(); layer && failures.length === 0; layer = queue.shift()) {
      const { digest } = layer;
      await fetchLayer({ registry, layer, work, arrived: (bytes) => present.set(digest, bytes) }).catch((error) => {
        failures.push(error);
        return registry.close();
      });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
  clearInterval(timer);
  if (failures.length > 0) throw failures[0];
  return layers.map(({ digest }) => join(work, hexOf(digest)));
}

export interface PullOptions {
  progress?: Progress;
  /** A directory for whose lifetime the image is held. */
  holder?: string;
  /** No credential helper is run from here. */
  workspace?: string;
}

/** Asks the registry what the name means now, and downloads what the store lacks of that. */
export async function pullImage(text: string, { progress = () => {}, holder, workspace }: PullOptions = {}) {
  const reference = parseReference(text);
  const registry = new Registry(reference, workspace);
  const read = (version: string) => patiently(() => registry.manifest(version));
  const pull = async (work: string): Promise<Image> => {
    progress(`pulling ${shortName(reference.name)}`);
    const top = await read(reference.version);
    if (DIGEST.test(reference.version)) requireDigest(reference.version, digestOf(top), "the manifest");
    const { layers, config: described } = await findManifest(top, read);
    const config = await patiently(() => registry.config(described.digest));
    requireDigest(described.digest, digestOf(config), "the image's configuration");
    const layersFrom = (first: number) => fetchLayers(registry, layers.slice(first), work, progress);
    const source = { config, count: layers.length, layersFrom, blobs: layers.map(({ digest }) => digest) };
    return install(source, [reference.name], { work, progress, holder });
  };
  try {
    return await withWork(pull);
  } catch (error) {
    const fix = "Check the network, HTTPS_PROXY and the host's trusted CAs, and try again: what has arrived is kept.";
    throw explain(error, `cannot pull ${reference.name}`, fix);
  } finally {
    await registry.close();
  }
}
