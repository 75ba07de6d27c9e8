/** Opens what a stream holds compressed, piece by piece and at once, since each piece waits for the verdict. */
import { createRequire } from "node:module";

/** A small piece can swell a thousandfold, and the time is the supervisor's. */
const MOST_INFLATED = 64 * 1024 ** 2;
const SLICE = 4096;
const MOST_STARTS = 64;
const GZIP = Buffer.from([0x1f, 0x8b, 0x08]);

type Library = typeof import("fflate");
const library = (): Library => createRequire(import.meta.url)("fflate");

/** A gzip stream is found by its first bytes, wherever they are, as in a form's file. `deflate` has to be declared. */
export function inflating(isDeflate: boolean, emit: (piece: Buffer) => void): (piece: Buffer) => void {
  let inflated = 0;
  let starts = 0;
  let tail = Buffer.alloc(0);
  const onData = (data: Uint8Array) => {
    inflated += data.length;
    emit(Buffer.from(data.buffer, data.byteOffset, data.length));
  };
  let inflater: { push(piece: Uint8Array): void } | undefined = isDeflate ? new (library().Unzlib)(onData) : undefined;

  /** Gives what follows the point at which the stream broke or ended, if it did. */
  function feed(piece: Buffer): Buffer | undefined {
    for (let at = 0; at < piece.length && inflated < MOST_INFLATED; at += SLICE) {
      try {
        inflater?.push(new Uint8Array(piece.subarray(at, at + SLICE)));
      } catch {
        inflater = undefined;
        return piece.subarray(at + 1);
      }
    }
    return undefined;
  }

  function findStart(piece: Buffer): Buffer | undefined {
    const seam = Buffer.concat([tail, piece.subarray(0, GZIP.length - 1)]);
    const bytes = seam.includes(GZIP) ? Buffer.concat([tail, piece]) : piece;
    const at = bytes.indexOf(GZIP);
    tail =
      at < 0 ? Buffer.from((piece.length < GZIP.length ? seam : piece).subarray(1 - GZIP.length)) : Buffer.alloc(0);
    if (at < 0) return undefined;
    starts++;
    inflater = new (library().Gunzip)(onData);
    return bytes.subarray(at);
  }

  return (piece) => {
    let rest: Buffer | undefined = piece;
    while (rest && inflated < MOST_INFLATED && (inflater || starts < MOST_STARTS)) {
      rest = inflater ? feed(rest) : findStart(rest);
    }
  };
}
