/** Brings a layer into `blobs/`. A download goes on from where any earlier one stopped, and two never run at once. */
import * as fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { errnoOf } from "../../errors.ts";
import { tryLock } from "../workspace/helper.ts";
import { type Descriptor, hexOf, REBUILD, requireDigest } from "./documents.ts";
import { imageError } from "./errors.ts";
import { digestOfFile } from "./install.ts";
import { PassingFailure, type Registry } from "./registry.ts";
import { storePath } from "./store.ts";

const PAUSES_MS = [200, 1000, 3000];
const POLL_MS = 200;
const BROKEN = /^(ECONNRESET|EPIPE|ETIMEDOUT|EAI_AGAIN|UND_ERR_(SOCKET|BODY_TIMEOUT|RES_CONTENT_LENGTH_MISMATCH))$/;

export async function patiently<Result>(action: () => Promise<Result>): Promise<Result> {
  for (const pause of PAUSES_MS) {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof PassingFailure || BROKEN.test(errnoOf(error) ?? ""))) throw error;
      await sleep(pause);
    }
  }
  return action();
}

export interface Download {
  registry: Registry;
  layer: Descriptor;
  work: string;
  /** Hears how many of the layer's bytes are here. */
  arrived(bytes: number): void;
}

async function append(fd: number, { registry, layer, arrived }: Download): Promise<void> {
  const present = fs.fstatSync(fd).size;
  if (present >= layer.size) return;
  const { from, body } = await registry.blob(layer.digest, present);
  fs.ftruncateSync(fd, from);
  let size = from;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > layer.size) throw imageError(`the layer ${layer.digest} is larger than its manifest says`, REBUILD);
    fs.writeFileSync(fd, chunk);
    arrived(size);
  }
}

async function complete(fd: number, partial: string, download: Download): Promise<void> {
  const resumed = fs.fstatSync(fd).size > 0;
  await patiently(() => append(fd, download));
  const digest = await digestOfFile(partial);
  if (digest === download.layer.digest) return;
  if (!resumed) {
    fs.rmSync(partial);
    return requireDigest(download.layer.digest, digest, "a downloaded layer");
  }
  // What was kept may be the bad part.
  fs.ftruncateSync(fd, 0);
  return complete(fd, partial, download);
}

async function takeStored(stored: string, own: string, digest: string): Promise<boolean> {
  try {
    fs.linkSync(stored, own);
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return false;
    throw error;
  }
  if ((await digestOfFile(own)) === digest) return true;
  for (const path of [stored, own]) fs.rmSync(path, { force: true });
  return false;
}

/** Gives a link to the verified layer in the work directory, where no `prune` takes it. */
export async function fetchLayer(download: Download): Promise<string> {
  const { digest } = download.layer;
  const stored = storePath("blobs", hexOf(digest));
  const [partial, own] = [`${stored}.partial`, join(download.work, hexOf(digest))];
  while (!(await takeStored(stored, own, digest))) {
    const fd = await tryLock(partial, "a");
    if (fd === undefined) {
      download.arrived(fs.statSync(partial, { throwIfNoEntry: false })?.size ?? 0);
      await sleep(POLL_MS);
      continue;
    }
    try {
      // The lock's last holder may have finished the file, or removed it.
      if (fs.statSync(partial, { throwIfNoEntry: false })?.ino !== fs.fstatSync(fd).ino) continue;
      if (fs.existsSync(stored)) {
        fs.rmSync(partial);
        continue;
      }
      await complete(fd, partial, download);
      fs.linkSync(partial, own);
      fs.renameSync(partial, stored);
      break;
    } finally {
      fs.closeSync(fd);
    }
  }
  download.arrived(download.layer.size);
  return own;
}
