/** The way in: what an overlay would show, so that a hidden secret is never read, let alone sent. */
import { closeSync, fstatSync, readSync } from "node:fs";
import { encode } from "../../../bytes.ts";
import { errnoOf } from "../../../errors.ts";
import { breathe, ifPresent, linkTarget, namesIn, openFile, statOf } from "../files.ts";
import type { Root } from "../types.ts";
import { BOUNDS, type Entry, encodeEntry, encodePiece, LARGEST_PIECE } from "./format.ts";

/** What we may not read, a sandbox on this machine could not either. */
function ifReadable<T>(action: () => T): T | undefined {
  try {
    return ifPresent(action);
  } catch (error) {
    if (errnoOf(error) === "EACCES") return undefined;
    throw error;
  }
}

function* sendFile(source: string, entry: Pick<Entry, "path" | "mode" | "modified">): Generator<Buffer> {
  const fd = ifReadable(() => openFile(source));
  if (fd === undefined) return;
  try {
    const status = fstatSync(fd);
    if (!status.isFile()) return;
    yield encodeEntry({ kind: "file", ...entry });
    const piece = Buffer.allocUnsafe(Math.min(LARGEST_PIECE, status.size + 1));
    for (let size = readSync(fd, piece); size > 0; size = readSync(fd, piece))
      yield encodePiece(piece.subarray(0, size));
    yield encodePiece();
  } finally {
    closeSync(fd);
  }
}

/** `layers` are the directories that merge here, the top one first. */
function* sendDirectory(layers: string[], prefix: string, depth: number): Generator<Buffer> {
  const listings = layers.map((layer) => ({ layer, names: new Set(ifReadable(() => namesIn(layer))) }));
  for (const name of new Set(listings.flatMap(({ names }) => [...names]))) {
    const sources = listings.flatMap(({ layer, names }) => (names.has(name) ? `${layer}/${name}` : []));
    const statuses = sources.map((source) => ifReadable(() => statOf(source)));
    const [[source = ""], [status]] = [sources, statuses];
    if (!status) continue;
    const entry = { path: prefix + name, mode: Number(status.mode), modified: status.mtimeNs };
    if (status.isFile()) yield* sendFile(source, entry);
    const target = status.isSymbolicLink() && ifPresent(() => linkTarget(source));
    if (target) yield* [encodeEntry({ kind: "link", ...entry }), encodePiece(encode(target)), encodePiece()];
    if (!status.isDirectory()) continue;
    yield encodeEntry({ kind: "directory", ...entry });
    if (depth >= BOUNDS.depth || encode(entry.path).length >= BOUNDS.pathBytes) continue;
    const covered = statuses.findIndex((each) => !each?.isDirectory());
    yield* sendDirectory(covered < 0 ? sources : sources.slice(0, covered), `${entry.path}/`, depth + 1);
  }
}

async function* batched(parts: Iterable<Buffer>): AsyncGenerator<Buffer> {
  let [batch, size] = [[] as Buffer[], 0];
  for (const part of parts) {
    batch.push(part);
    size += part.length;
    if (size < LARGEST_PIECE) continue;
    yield Buffer.concat(batch);
    [batch, size] = [[], 0];
    await breathe();
  }
  yield Buffer.concat([...batch, encodeEntry({ kind: "end" })]);
}

/** A root before its run starts, with any work that it continues. Whiteouts, sockets, pipes and devices stay behind. */
export function sendTree({ upper, lower }: Pick<Root, "upper" | "lower">): AsyncGenerator<Buffer> {
  return batched(sendDirectory([upper, ...lower], "", 0));
}

/** Loose files, whose directories the receiver makes. */
export function sendFiles(files: { path: string; mode: number; content: string | Uint8Array }[]) {
  return batched(
    files.flatMap(({ content, ...entry }) => {
      const bytes = Buffer.from(content);
      const parts: Buffer[] = [encodeEntry({ kind: "file", ...entry })];
      for (let at = 0; at < bytes.length; at += LARGEST_PIECE)
        parts.push(encodePiece(bytes.subarray(at, at + LARGEST_PIECE)));
      return [...parts, encodePiece()];
    }),
  );
}
