/**
 * Finds decoys in bytes, in a time that does not grow with their number. Any run of `SHORTEST` characters holds one of
 * the eight-byte samples that are taken every `STRIDE` bytes, so only those are looked up.
 */
import type { Decoy } from "./decoys.ts";
import { formsOf, LONGEST, SHORTEST } from "./encodings.ts";

const SAMPLE = 8;
const STRIDE = SHORTEST - SAMPLE + 1;
const BUCKET_BITS = 16;
/** The bit that tells a small letter from a capital. */
const CASE = 0x20;
const CASES = 0x20202020;

const viewOf = (bytes: Buffer) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

function hashAt(view: DataView, at: number): number {
  const first = Math.imul(view.getInt32(at, true) | CASES, 0x9e3779b1);
  return Math.imul(first ^ (first >>> 15) ^ (view.getInt32(at + 4, true) | CASES), 0x85ebca6b);
}

export class Finder {
  /** Every form of every secret, end to end. The tables below are by position in it, plus one. */
  readonly #text: Buffer;
  readonly #forms: { start: number; end: number; least: number; decoy: Decoy }[] = [];
  readonly #buckets = new Int32Array(1 << BUCKET_BITS);
  readonly #next: Int32Array;
  readonly #hashes: Int32Array;
  readonly #formAt: Int32Array;

  constructor(decoys: readonly Decoy[]) {
    let all = "";
    for (const decoy of decoys) {
      for (const { text, least } of decoy.secrets.flatMap(formsOf)) {
        this.#forms.push({ start: all.length, end: all.length + text.length, least, decoy });
        all += text;
      }
    }
    this.#text = Buffer.from(all, "latin1");
    this.#next = new Int32Array(all.length + 1);
    this.#hashes = new Int32Array(all.length + 1);
    this.#formAt = new Int32Array(all.length + 1);
    const view = viewOf(this.#text);
    for (const [index, { start, end }] of this.#forms.entries()) {
      this.#formAt.fill(index, start + 1, end + 1);
      for (let at = start; at + SAMPLE <= end; at++) {
        const hash = hashAt(view, at);
        const bucket = hash >>> (32 - BUCKET_BITS);
        this.#hashes[at + 1] = hash;
        this.#next[at + 1] = this.#buckets[bucket] ?? 0;
        this.#buckets[bucket] = at + 1;
      }
    }
  }

  /** Adds each decoy that `bytes` hold to `found`. */
  find(bytes: Buffer, found = new Set<Decoy>()): Set<Decoy> {
    const view = viewOf(bytes);
    const buckets = this.#buckets;
    for (let at = 0, last = bytes.length - SAMPLE; at <= last; at += STRIDE) {
      const hash = hashAt(view, at);
      for (let entry = buckets[hash >>> (32 - BUCKET_BITS)]; entry; entry = this.#next[entry]) {
        if (this.#hashes[entry] === hash) this.#confirm(bytes, at, entry - 1, found);
      }
    }
    return found;
  }

  /** Gives the function that searches a stream piece by piece, across their ends too. */
  follow(): (piece: Buffer, found: Set<Decoy>) => void {
    let tail = Buffer.alloc(0);
    return (piece, found) => {
      const seam = Buffer.concat([tail, piece.subarray(0, LONGEST)]);
      this.find(seam, found);
      if (piece.length > LONGEST) this.find(piece, found);
      // A piece's memory may be used again.
      tail = Buffer.from((piece.length > LONGEST ? piece : seam).subarray(-LONGEST));
    };
  }

  #confirm(bytes: Buffer, at: number, place: number, found: Set<Decoy>): void {
    const form = this.#forms[this.#formAt[place + 1] ?? 0];
    if (!form || found.has(form.decoy)) return;
    const agrees = (step: number) => ((bytes[at + step] ?? 0) | CASE) === ((this.#text[place + step] ?? 0) | CASE);
    const [first, end] = [-Math.min(at, place - form.start), Math.min(bytes.length - at, form.end - place)];
    let [from, to] = [0, 0];
    while (from > first && agrees(from - 1)) from--;
    while (to < end && agrees(to)) to++;
    if (to - from >= form.least) found.add(form.decoy);
  }
}
