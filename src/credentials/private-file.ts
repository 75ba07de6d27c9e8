import {
  closeSync,
  existsSync,
  fchownSync,
  fsyncSync,
  linkSync,
  mkdirSync,
  openSync,
  readdirSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";

interface WriteOptions {
  /** Fail with `EEXIST` rather than replace a file. */
  exclusive?: boolean;
  /** Whose file it stays when root writes it. */
  owner?: { uid: number; gid: number };
}

/** Writes JSON for its owner's eyes alone, wholly or not at all. */
export function writePrivateJson(path: string, value: unknown, { exclusive, owner }: WriteOptions = {}): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${crypto.randomUUID()}.tmp`;
  const descriptor = openSync(draft, "wx", 0o600);
  try {
    writeFileSync(descriptor, `${JSON.stringify(value, null, 2)}\n`);
    if (owner && process.geteuid?.() === 0) fchownSync(descriptor, owner.uid, owner.gid);
    fsyncSync(descriptor);
    (exclusive ? linkSync : renameSync)(draft, path);
  } finally {
    closeSync(descriptor);
    rmSync(draft, { force: true });
  }
}

/** The names of the JSON files in a directory that may not exist. */
export function jsonFilesIn(directory: string): string[] {
  return existsSync(directory) ? readdirSync(directory).filter((name) => name.endsWith(".json")) : [];
}
