/** The JSON of the OCI image format, and of Docker's, which has the same shape under other media types. */
import { createHash } from "node:crypto";
import * as z from "zod/mini";
import { formatSize } from "../../policy/units.ts";
import { imageError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { DIGEST } from "./reference.ts";

export const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;
export const REBUILD = "Build or copy the image again.";
const DEEPEST_INDEX = 4;

const digest = z.string().check(z.regex(DIGEST, "expected a sha256 digest"));
const descriptor = z.object({
  digest,
  size: z.int().check(z.gte(0)),
  platform: z.optional(z.object({ os: z.string(), architecture: z.string(), variant: z.optional(z.string()) })),
  annotations: z.nullish(z.record(z.string(), z.string())),
});
export const indexSchema = z.object({ manifests: z.array(descriptor) });
const manifestSchema = z.object({ config: descriptor, layers: z.array(descriptor) });
const configSchema = z.object({
  os: z.string(),
  architecture: z.string(),
  config: z.nullish(z.object({ Env: z.nullish(z.array(z.string().check(z.regex(/^[^\0]{0,100000}$/)))) })),
  rootfs: z.object({ diff_ids: z.array(digest) }),
});

export type Descriptor = z.output<typeof descriptor>;
export type Manifest = z.output<typeof manifestSchema>;

export const digestOf = (data: string | Uint8Array) => `sha256:${createHash("sha256").update(data).digest("hex")}`;
export const hexOf = (digest: string) => digest.slice("sha256:".length);

export function requireDigest(expected: string, actual: string, what: string): void {
  if (actual === expected) return;
  throw imageError(`${what} has the wrong digest: it should be ${expected}, and is ${actual}`, REBUILD);
}

export function parseDocument<Schema extends z.ZodMiniType>(schema: Schema, bytes: Buffer, what: string) {
  let value: unknown;
  try {
    value = JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    throw imageError(`${what} is not JSON`, REBUILD);
  }
  const { data, error } = z.safeParse(schema, value);
  if (!error) return data as z.output<Schema>;
  const [issue] = error.issues;
  throw imageError(`${what} is not valid at ${issue?.path.join(".") || "its top"}: ${issue?.message}`, REBUILD);
}

/** A variant such as amd64/v3 needs processor features that we do not look for, so the baseline goes first. */
export function choosePlatform(manifests: Descriptor[]): Descriptor {
  const ours = manifests.filter(({ platform }) => platform?.os === "linux" && platform.architecture === ARCHITECTURE);
  const baseline = ours.find(({ platform }) => [undefined, "", "v1", "v8"].includes(platform?.variant));
  const chosen = baseline ?? ours[0] ?? manifests.find(({ platform }) => !platform);
  if (chosen) return chosen;
  throw wrongPlatform(manifests.map(({ platform }) => `${platform?.os}/${platform?.architecture}`));
}

function wrongPlatform(offered: string[]) {
  const has = [...new Set(offered)].join(", ") || "no platform";
  return imageError(`the image is for ${has}`, `Use one that is built for linux/${ARCHITECTURE}.`);
}

/** Follows indexes down to this machine's manifest. `read` gives a document's bytes, which are verified here. */
export async function findManifest(top: Buffer, read: (digest: string) => Promise<Buffer>): Promise<Manifest> {
  const kind = z.object({ schemaVersion: z.number(), manifests: z.optional(z.unknown()) });
  for (let depth = 0, bytes = top; depth <= DEEPEST_INDEX; depth++) {
    const { schemaVersion, manifests } = parseDocument(kind, bytes, "the manifest");
    if (schemaVersion !== 2) throw imageError(`the manifest has schema version ${schemaVersion}, not 2`, REBUILD);
    if (manifests === undefined) return withinLimits(parseDocument(manifestSchema, bytes, "the manifest"));
    const next = choosePlatform(parseDocument(indexSchema, bytes, "the index").manifests);
    bytes = await read(next.digest);
    requireDigest(next.digest, digestOf(bytes), "the manifest");
  }
  throw imageError(`the image's indexes are nested more than ${DEEPEST_INDEX} deep`, REBUILD);
}

function withinLimits(manifest: Manifest): Manifest {
  const size = manifest.layers.reduce((sum, layer) => sum + layer.size, 0);
  if (size <= LIMITS.bytes) return manifest;
  throw imageError(`the image's layers hold more than ${formatSize(LIMITS.bytes)}`, "Use a smaller image.");
}

/** What we use of a configuration. */
export function parseConfig(bytes: Buffer): { env: string[]; layers: string[] } {
  const { os, architecture, config, rootfs } = parseDocument(configSchema, bytes, "the image's configuration");
  if (os !== "linux" || architecture !== ARCHITECTURE) throw wrongPlatform([`${os}/${architecture}`]);
  const count = rootfs.diff_ids.length;
  if (count === 0 || count > LIMITS.layers) {
    throw imageError(`the image has ${count} layers, and may have from 1 to ${LIMITS.layers}`, REBUILD);
  }
  return { env: config?.Env ?? [], layers: rootfs.diff_ids };
}

/** The format's name for a stack of layers. */
export function chainId(layers: string[]): string {
  return layers.reduce((below, layer) => digestOf(`${below} ${layer}`));
}
