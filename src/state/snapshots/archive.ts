/** A snapshot's archives and checksums. native/snapshot/archive.c has the format. */
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createReadStream, statSync } from "node:fs";
import { open } from "node:fs/promises";
import { basename, dirname } from "node:path";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { HELPER_PATH } from "../../paths.ts";
import { helper } from "../workspace/helper.ts";

export async function pack(directory: string, names: string[], archive: string): Promise<void> {
  const file = await open(archive, "wx", 0o600);
  await helper("copy its files", ["pack", directory, ...names], undefined, file.fd).finally(() => file.close());
}

export async function unpack(archive: string, directory: string): Promise<void> {
  const file = await open(archive);
  await helper("copy its files", ["unpack", directory], file.fd).finally(() => file.close());
}

async function hashOf(stream: Readable): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of stream) hash.update(chunk);
  return hash.digest("hex");
}

/** Of a file, or of a directory's names and contents. A VM's memory is mostly holes, which only the helper can skip. */
export async function checksum(path: string): Promise<string> {
  if (!statSync(path).isDirectory()) return hashOf(createReadStream(path, { highWaterMark: 1 << 20 }));
  const child = spawn(HELPER_PATH, ["workspace", "contents", dirname(path), basename(path)], { env: {} });
  const [hash, complaint, [code]] = await Promise.all([hashOf(child.stdout), text(child.stderr), once(child, "close")]);
  if (code !== 0) throw new Error(complaint.trim());
  return hash;
}
