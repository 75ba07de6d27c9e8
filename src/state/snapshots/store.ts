/** Writes, finds and checks snapshots. */
import { createHash } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { Isolation } from "../../policy/types.ts";
import { printable, shellWord } from "../../text.ts";
import { checksum } from "./archive.ts";
import { directoryOf, type Place, places, shelve, unshelve } from "./shelf.ts";

const VERSION = 1;
const MANIFEST = "snapshot.json";
export const PARTS = { workspace: "workspace.pack", files: "files.pack", memory: "memory" };

/** A saved sandbox. */
export interface Snapshot {
  id: string;
  /** The run that it was taken of. */
  run: string;
  tenant: string;
  isolation: Isolation;
  workspace: string;
  /** The id of the image that it ran on. */
  image?: string;
  /** It holds memory and running processes, besides files. */
  memory: boolean;
  created: string;
  expires: string;
  /** In bytes, on disk. */
  size: number;
}

export interface Manifest {
  snapshot: Snapshot;
  /** What its memory depends on, by name. */
  machine: Record<string, unknown>;
  /** The made-up addresses that its processes may remember, as host and address. */
  names: [string, string][];
  /** The made-up credentials that its files and processes may hold. */
  decoys?: { path: string; secrets: string[] }[];
  /** What its run had read: `untrusted`, `sensitive`. */
  marks?: readonly ("untrusted" | "sensitive")[];
  /** By part. */
  checksums: Record<string, string>;
}

export interface Stored extends Manifest {
  directory: string;
}

const digestOf = (manifest: unknown) => createHash("sha256").update(JSON.stringify(manifest)).digest("hex");
const below = (directory: string) =>
  readdirSync(directory, { recursive: true, encoding: "utf8" }).map((name) => join(directory, name));

async function flush(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}

/** Turns a directory of parts into a snapshot. One that is not `durable` is not worth waiting for the disk. */
export async function commit(draft: string, given: Omit<Manifest, "checksums">, durable: boolean): Promise<Stored> {
  const parts = Object.values(PARTS).filter((part) => existsSync(join(draft, part)));
  const sums = await Promise.all(parts.map(async (part) => [part, await checksum(join(draft, part))]));
  const size = below(draft).reduce((total, path) => total + lstatSync(path).blocks * 512, 0);
  const manifest = { ...given, snapshot: { ...given.snapshot, size }, checksums: Object.fromEntries(sums) };
  const text = JSON.stringify({ version: VERSION, digest: digestOf(manifest), manifest });
  writeFileSync(join(draft, MANIFEST), text, { mode: 0o600 });
  if (durable) await Promise.all([draft, ...below(draft)].map(flush));
  const place = { id: given.snapshot.id, expiry: Date.parse(given.snapshot.expires) };
  shelve(draft, place);
  if (durable) await flush(dirname(directoryOf(place)));
  return { ...manifest, directory: directoryOf(place) };
}

function damaged(id: string, cause: unknown): CofferdamError {
  return new CofferdamError("snapshot", `snapshot ${id} is damaged: ${printable(messageOf(cause))}`, {
    fix: `Remove it, and take another: cofferdam snapshot remove ${id}`,
    cause,
  });
}

function read(place: Place): Stored {
  const directory = directoryOf(place);
  try {
    const { version, digest, manifest } = JSON.parse(readFileSync(join(directory, MANIFEST), "utf8"));
    if (version === VERSION && digest !== digestOf(manifest)) throw new Error(`${MANIFEST} fails its checksum`);
    if (version === VERSION) return { ...manifest, directory };
  } catch (cause) {
    throw damaged(place.id, cause);
  }
  throw new CofferdamError("snapshot", `snapshot ${place.id} is in a format that this release does not know`, {
    fix: "Use the release of Cofferdam that took it.",
  });
}

const current = () => places().filter(({ expiry }) => expiry > Date.now());

function missing(reference: string, tenant?: string): CofferdamError {
  const whose = tenant === undefined ? "" : ` of the tenant ${shellWord(tenant)}`;
  return new CofferdamError("snapshot", `there is no snapshot ${shellWord(reference)}${whose}, or it has expired`, {
    fix: "See what there is: cofferdam snapshot list",
  });
}

function locate(reference: string, tenant?: string): Place {
  const [place, other] = current().filter(({ id }) => reference && id.startsWith(reference.toLowerCase()));
  if (!place) throw missing(reference, tenant);
  if (!other) return place;
  throw new CofferdamError("snapshot", `${shellWord(reference)} begins more than one snapshot`, {
    fix: "Give more of the id.",
  });
}

/** `reference` is an id or a unique prefix of one. To a tenant, another's snapshot does not exist. */
export function findSnapshot(reference: string, tenant?: string): Stored {
  const stored = read(locate(reference, tenant));
  if (stored.snapshot.tenant !== (tenant ?? stored.snapshot.tenant)) throw missing(reference, tenant);
  return stored;
}

/** Gives the path of a part, once that has been found as it was written. */
export async function verified({ snapshot, directory, checksums }: Stored, part: string): Promise<string> {
  const path = join(directory, part);
  const found = await checksum(path).catch((cause) => Promise.reject(damaged(snapshot.id, cause)));
  if (found !== checksums[part]) throw damaged(snapshot.id, `${part} fails its checksum`);
  return path;
}

/** Oldest first. One that cannot be read is left out, and `onProblem` is told why. */
export function listSnapshots(tenant?: string, onProblem?: (message: string) => void): Snapshot[] {
  const snapshots = current().flatMap((place) => {
    try {
      return [read(place).snapshot];
    } catch (error) {
      onProblem?.(messageOf(error));
      return [];
    }
  });
  return snapshots
    .filter((snapshot) => snapshot.tenant === (tenant ?? snapshot.tenant))
    .sort((a, b) => a.created.localeCompare(b.created));
}

/** Gives its whole id. Without a tenant, it removes a damaged one too. */
export async function removeSnapshot(reference: string, tenant?: string): Promise<string> {
  if (tenant !== undefined) findSnapshot(reference, tenant);
  const place = locate(reference);
  await unshelve(place);
  return place.id;
}
