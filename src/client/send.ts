/** A workspace as a sandbox would see it, as frames. What the mask hides never leaves this machine. */
import { closeSync, fstatSync } from "node:fs";
import { CofferdamError, errnoOf } from "../errors.ts";
import { linkTarget, namesIn, openFile, statOf } from "../state/workspace/files.ts";
import { Manifest } from "../state/workspace/manifest.ts";
import { printable } from "../text.ts";
import { jsonFrame, Wire } from "./wire/frames.ts";
import { contentFrames, entryFrame } from "./wire/tree.ts";

const BATCH = 1 << 16;
/** What has gone since the walk, or is closed to this user and so to a sandbox. */
const PASSED_OVER = ["ENOENT", "ENOTDIR", "ELOOP", "EACCES"];

interface Source {
  top: string;
  mask: string;
  manifest: Manifest;
}

function* entryAt(source: Source, path: string, isMasked: boolean): Generator<Buffer> {
  const [real, masked] = [`${source.top}/${path}`, `${source.mask}/${path}`];
  // Nobody has looked for secrets in what came after the walk.
  if (!source.manifest.find(real)) return;
  const cover = isMasked ? statOf(masked) : undefined;
  if (cover?.isSymbolicLink()) return;
  const status = cover ?? statOf(real);
  const mode = Number(status?.mode) & 0o777;
  if (status?.isSymbolicLink()) yield entryFrame({ path, kind: "symlink", target: linkTarget(real) });
  if (status?.isDirectory()) {
    const names = namesIn(real);
    yield entryFrame({ path, kind: "directory", mode });
    yield* entriesIn(source, `${path}/`, names, cover !== undefined);
  }
  if (!status?.isFile()) return;
  const fd = openFile(cover ? masked : real);
  try {
    const opened = fstatSync(fd);
    if (!opened.isFile()) return;
    yield entryFrame({ path, kind: "file", mode, modified: opened.mtimeMs / 1000 });
    yield* contentFrames(fd, opened.size);
  } finally {
    closeSync(fd);
  }
}

function* entriesIn(source: Source, prefix: string, names: string[], isMasked: boolean): Generator<Buffer> {
  for (const name of names) {
    try {
      yield* entryAt(source, prefix + name, isMasked);
    } catch (cause) {
      if (cause instanceof CofferdamError) throw cause;
      if (PASSED_OVER.includes(errnoOf(cause) ?? "")) continue;
      const message = `cannot send ${printable(prefix + name)}: ${errnoOf(cause) ?? cause}`;
      throw new CofferdamError("workspace", message, { cause });
    }
  }
}

/** `directory` is the state of the workspace at `top`, and `mask` its mask layer. */
export function* sendWorkspace(request: object, top: string, mask: string, directory: string): Generator<Buffer> {
  const batch = [jsonFrame(Wire.request, request)];
  let size = 0;
  for (const frame of entriesIn({ top, mask, manifest: new Manifest(directory) }, "", namesIn(top), true)) {
    batch.push(frame);
    size += frame.length;
    if (size < BATCH) continue;
    size = 0;
    yield Buffer.concat(batch.splice(0));
  }
  yield Buffer.concat([...batch, jsonFrame(Wire.end, {})]);
}
