/** Opens what a stream holds compressed, piece by piece and at once, since each piece waits for the verdict. */

const MIB = 1024 ** 2;
/** A small piece can swell a thousandfold, and the time is the supervisor's. So a stream has to earn its output. */
const ALLOWANCE = { first: 4 * MIB, perByte: 32, most: 64 * MIB };
/** What is fed at once, and what each step costs however little it gives. */
const SLICE = 4096;
/** The library keeps what it cannot decode yet, such as a name that never ends. No real block is this long. */
const MOST_PENDING = 128 * 1024;
const GZIP = Buffer.from([0x1f, 0x8b, 0x08]);

const library = (): typeof import("fflate") =>
  process.getBuiltinModule("node:module").createRequire(import.meta.url)("fflate");

export class Inflater {
  readonly #emit: (piece: Buffer) => void;
  #decoder: { push(piece: Uint8Array): void } | undefined;
  #tail = Buffer.alloc(0);
  #received = 0;
  #spent = 0;
  #pending = 0;
  #gaveUp = false;

  /** A gzip stream is found by its first bytes, wherever they are, as in a form's file. `deflate` has to be declared. */
  constructor(isDeflate: boolean, emit: (piece: Buffer) => void) {
    this.#emit = emit;
    if (isDeflate) this.#decoder = new (library().Unzlib)((data) => this.#onData(data));
  }

  push(piece: Buffer): void {
    this.#received += piece.length;
    let rest: Buffer | undefined = piece;
    while (rest && !this.#gaveUp) rest = this.#decoder ? this.#feed(rest) : this.#findStart(rest);
  }

  #spend(amount: number): void {
    const { first, perByte, most } = ALLOWANCE;
    this.#spent += Math.max(amount, SLICE);
    this.#gaveUp ||= this.#spent > Math.min(first + perByte * this.#received, most);
  }

  #onData(data: Uint8Array): void {
    if (data.length > 0) this.#pending = 0;
    this.#emit(Buffer.from(data.buffer, data.byteOffset, data.length));
    this.#spend(data.length);
  }

  /** Gives what follows the point at which the stream broke or ended, if it did. */
  #feed(piece: Buffer): Buffer | undefined {
    for (let at = 0; at < piece.length && !this.#gaveUp; at += SLICE) {
      const slice = new Uint8Array(piece.subarray(at, at + SLICE));
      this.#pending += slice.length;
      this.#spend(0);
      if (this.#pending <= MOST_PENDING && this.#decodes(slice)) continue;
      this.#decoder = undefined;
      this.#pending = 0;
      return piece.subarray(at + 1);
    }
    return undefined;
  }

  #decodes(slice: Uint8Array): boolean {
    try {
      this.#decoder?.push(slice);
      return true;
    } catch {
      return false;
    }
  }

  #findStart(piece: Buffer): Buffer | undefined {
    const seam = Buffer.concat([this.#tail, piece.subarray(0, GZIP.length - 1)]);
    const bytes = seam.includes(GZIP) ? Buffer.concat([this.#tail, piece]) : piece;
    const at = bytes.indexOf(GZIP);
    this.#tail = Buffer.from(at < 0 ? (piece.length < GZIP.length ? seam : piece).subarray(1 - GZIP.length) : "");
    if (at < 0) return undefined;
    this.#decoder = new (library().Gunzip)((data) => this.#onData(data));
    return bytes.subarray(at);
  }
}
