/** A file's bytes, unpacked by what its first ones say: archives give no media type, and registries a wrong one at times. */
import { closeSync, createReadStream, openSync, readSync } from "node:fs";
import { pipeline } from "node:stream";
import { setImmediate as breathe } from "node:timers/promises";
import { createGunzip } from "node:zlib";

const CHUNK = 128 * 1024;
const GZIP = /^1f8b08/;
/** A frame, or one of those that a decoder skips. */
const ZSTD = /^(28b52ffd|5.2a4d18)/;
const UNREAD = { bzip2: /^425a683.3141/, xz: /^fd377a585a00/ };

function* chunksOf(path: string, size: number): Generator<Buffer> {
  const fd = openSync(path, "r");
  try {
    for (;;) {
      const chunk = Buffer.allocUnsafe(size);
      const count = readSync(fd, chunk);
      if (count === 0) return;
      yield chunk.subarray(0, count);
    }
  } finally {
    closeSync(fd);
  }
}

async function* unzstd(path: string): AsyncGenerator<Uint8Array> {
  const decoder = new (await import("zstddec/stream")).ZSTDDecoder();
  await decoder.init();
  // The library meets bad data by giving nothing, for ever. Good data gives nothing at most once for each byte.
  let idle = 0;
  function* input() {
    for (const chunk of chunksOf(path, CHUNK)) {
      idle = 0;
      yield chunk;
    }
  }
  for (const chunk of decoder.decodeStreaming(input())) {
    if (chunk.length > 0) yield await breathe(chunk);
    else if (++idle > CHUNK) throw new Error("invalid zstd data");
  }
}

export function decompressed(path: string): AsyncIterable<Uint8Array> {
  const [start] = chunksOf(path, 6);
  const magic = start?.toString("hex") ?? "";
  for (const [format, pattern] of Object.entries(UNREAD)) {
    if (pattern.test(magic)) throw new Error(`it is packed with ${format}, and only gzip and zstd are read`);
  }
  if (ZSTD.test(magic)) return unzstd(path);
  const file = createReadStream(path, { highWaterMark: CHUNK });
  // The pipeline hands any error to its last stream, whose reader gets it.
  return GZIP.test(magic) ? pipeline(file, createGunzip({ chunkSize: CHUNK }), () => {}) : file;
}
