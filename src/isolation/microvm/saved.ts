/** A saved VM on disk: its memory, its devices' state, the table of files that it knows, and a manifest. */
import { chmodSync, lstatSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { digest, identityOf, type Shape, type Vmm } from "./vmm.ts";

/** It covers the link's protocol too, since the guest's end of that is in the memory. */
const VERSION = 1;
const MANIFEST = "machine.json";
export const PARTS = ["memory", "state", "files"] as const;
const LARGEST_HASHED = 1 << 24;

export interface Manifest {
  version: number;
  vmm: string;
  shape: Shape;
  stamps: string[];
}

/** Hashing the memory would take longer than a start, so a large part is known by its size and time. */
function stampOf(path: string): string {
  const status = lstatSync(path);
  if (!status.isFile()) throw new Error(`${path} is not a file`);
  return status.size > LARGEST_HASHED ? `${status.size} ${Math.floor(status.mtimeMs)}` : digest(readFileSync(path));
}

/** Moves the parts out of the VMM's reach before looking at them. */
export function collect(from: string, directory: string, vmm: Vmm, shape: Shape): void {
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  const stamps = PARTS.map((part) => {
    const path = join(directory, part);
    renameSync(join(from, part), path);
    const stamp = stampOf(path);
    chmodSync(path, 0o644);
    return stamp;
  });
  const manifest: Manifest = { version: VERSION, vmm: identityOf(vmm), shape, stamps };
  writeFileSync(join(directory, MANIFEST), JSON.stringify(manifest));
}

/** Undefined if it is damaged, or of another version. */
export function readManifest(directory: string): Manifest | undefined {
  try {
    const manifest: Manifest = JSON.parse(readFileSync(join(directory, MANIFEST), "utf8"));
    const isIntact = PARTS.every((part, index) => stampOf(join(directory, part)) === manifest.stamps[index]);
    return isIntact && manifest.version === VERSION ? manifest : undefined;
  } catch {
    return undefined;
  }
}
