import { MOST, TOO_LARGE } from "./json.ts";
import { EDGE, type Unreadable, unreadable } from "./message.ts";

/** Gathers one message's bytes. Past the limit it keeps only their two ends, to find the id in. */
export class Gatherer {
  #pieces: Buffer[] = [];
  #size = 0;

  add(piece: Buffer): void {
    this.#pieces.push(piece);
    this.#size += piece.length;
    if (this.#size <= MOST.bytes) return;
    const all = Buffer.concat(this.#pieces);
    this.#pieces = [Buffer.concat([all.subarray(0, EDGE), all.subarray(-EDGE)])];
  }

  take(): Buffer | Unreadable {
    const [bytes, size] = [Buffer.concat(this.#pieces), this.#size];
    [this.#pieces, this.#size] = [[], 0];
    return size > MOST.bytes ? unreadable(bytes, TOO_LARGE) : bytes;
  }
}

const isBlank = (line: Buffer | Unreadable) =>
  Buffer.isBuffer(line) && line.every((byte) => byte === 0x20 || byte === 0x0d || byte === 0x09);

/** The lines of the stdio transport, without blank ones. */
export async function* linesOf(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer | Unreadable> {
  const gatherer = new Gatherer();
  for await (const chunk of source) {
    let start = 0;
    for (let end = chunk.indexOf(0x0a); end >= 0; start = end + 1, end = chunk.indexOf(0x0a, start)) {
      gatherer.add(chunk.subarray(start, end));
      const line = gatherer.take();
      if (!isBlank(line)) yield line;
    }
    gatherer.add(chunk.subarray(start));
  }
  const last = gatherer.take();
  if (!isBlank(last)) yield last;
}
