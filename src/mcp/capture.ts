/** A program's output, kept in bounded memory and shown in pieces that fit a model's context. */
import { isUtf8 } from "node:buffer";
import { stripVTControlCharacters } from "node:util";
import { printable } from "../text.ts";

/** Of each end of a stream. */
export const KEPT = 1 << 20;
/** Of one stream, in one result. */
export const SHOWN = 16_000;

/** Colours go, and other controls become escapes, since clients print results on a terminal. */
function readable(bytes: Buffer): string {
  if (bytes.includes(0) && !isUtf8(bytes)) return `[${bytes.length} bytes of binary output. Send it to a file.]`;
  return stripVTControlCharacters(bytes.toString())
    .replace(/\r\n?/g, "\n")
    .replace(/[^\P{Cc}\n\t]/gu, printable);
}

export class Capture {
  size = 0;
  readonly #kept: number;
  /** The stream's start, then a ring with its end. Pages that are never written cost nothing. */
  readonly #store: Buffer;
  #shown = 0;

  constructor(kept = KEPT) {
    this.#kept = kept;
    this.#store = Buffer.allocUnsafeSlow(2 * kept);
  }

  add(chunk: Buffer): void {
    for (let done = 0; done < chunk.length; ) {
      const copied = chunk.copy(this.#store, this.#placeOf(this.size), done);
      done += copied;
      this.size += copied;
    }
  }

  /** The bytes from `offset` on, or from the next that are kept. It neither starts nor ends inside a character. */
  page(offset: number, most = SHOWN): { text: string; start: number; end: number } {
    const resumes = this.size - this.#kept;
    const gap = resumes > this.#kept ? this.#whole(this.#kept - 1, -1) : Infinity;
    const start = this.#whole(Math.min(offset >= gap ? Math.max(offset, resumes) : offset, this.size), 1);
    const end = this.#whole(Math.min(start + most, start < gap ? gap : Infinity, this.size), -1);
    const bytes = Buffer.alloc(Math.max(end - start, 0));
    for (let done = 0; done < bytes.length; ) done += this.#store.copy(bytes, done, this.#placeOf(start + done));
    return { text: readable(bytes), start, end };
  }

  /** What has come since the last call. If that is too much, both of its ends, with `describeCut`'s words between. */
  fresh(describeCut: (offset: number, length: number) => string): string {
    const from = this.#shown;
    this.#shown = this.size;
    if (this.size - from <= SHOWN) return this.page(from).text;
    const [head, tail] = [this.page(from, SHOWN / 2), this.page(this.size - SHOWN / 2)];
    if (head.start >= from + 4) return `${describeCut(from, tail.start - from)}\n${tail.text}`;
    return `${head.text}\n${describeCut(head.end, tail.start - head.end)}\n${tail.text}`;
  }

  #placeOf(position: number): number {
    return position < this.#kept ? position : this.#kept + (position % this.#kept);
  }

  #whole(position: number, step: 1 | -1): number {
    const isInside = (at: number) => at > 0 && at < this.size && (this.#store[this.#placeOf(at)] ?? 0) >> 6 === 2;
    const near = [0, 1, 2, 3].map((distance) => position + distance * step);
    return near.find((at) => !isInside(at)) ?? position;
  }
}
