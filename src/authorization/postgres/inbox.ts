/** Cuts the client's bytes into messages. */
import { formatSize } from "../../policy/units.ts";
import { Problem } from "./problem.ts";

const MiB = 1024 * 1024;
const SMALL = 10_000;
/** By type. Every message that a client may send after its login is here. */
const LARGEST: Record<string, number> = {
  ...{ Q: 16 * MiB, P: 16 * MiB, B: 64 * MiB, F: 64 * MiB, d: 64 * MiB },
  ...{ D: SMALL, E: SMALL, C: SMALL, f: SMALL, S: 4, H: 4, X: 4, c: 4 },
};
/** A message of these types fails by itself, and the connection goes on. */
const REFUSABLE = "QPBFd";
const SERVER_LIMIT = 1024 * MiB;

export interface Message {
  type: string;
  /** With its type and length. Empty if it has a problem. */
  bytes: Buffer;
  problem?: Problem;
}

export class Inbox {
  readonly #hasRoom: (bytes: number) => boolean;
  #chunks: Buffer[] = [];
  #size = 0;
  /** The size of the message that is arriving, once it has been admitted. */
  #expected = 0;
  #discard = 0;

  constructor(hasRoom: (bytes: number) => boolean) {
    this.#hasRoom = hasRoom;
  }

  get size(): number {
    return this.#size;
  }

  get reserved(): number {
    return Math.max(this.#size, this.#expected);
  }

  push(chunk: Buffer): void {
    // Each piece costs far more memory than one byte.
    const last = this.#chunks.at(-1);
    if (last && last.length + chunk.length < 1024) this.#chunks.splice(-1, 1, Buffer.concat([last, chunk]));
    else this.#chunks.push(chunk);
    this.#size += chunk.length;
  }

  /** It throws a `Problem` where the stream cannot be followed any further. */
  next(): Message | undefined {
    while (this.#discard > 0 && this.#chunks[0]) {
      this.#discard -= this.#take(Math.min(this.#discard, this.#chunks[0].length)).length;
    }
    if (this.#size < Math.max(5, this.#expected)) return undefined;
    const head = this.#front(5);
    const [type, length] = [String.fromCharCode(head.readUInt8(0)), head.readInt32BE(1)];
    const problem = this.#expected === 0 ? this.#admit(type, length) : undefined;
    if (problem) {
      this.#discard = length + 1;
      return { type, bytes: Buffer.alloc(0), problem };
    }
    this.#expected = this.#size > length ? 0 : length + 1;
    return this.#expected === 0 ? { type, bytes: this.#take(length + 1) } : undefined;
  }

  #admit(type: string, length: number): Problem | undefined {
    const largest = LARGEST[type];
    if (largest === undefined) throw new Problem("protocol", "the message is of no known type");
    if (length < 4 || length > (REFUSABLE.includes(type) ? SERVER_LIMIT : largest)) {
      throw new Problem("protocol", "the message's length is not valid");
    }
    const hint = "Split it up, or send the data by COPY.";
    if (length > largest) return new Problem("tooLarge", `the message is over ${formatSize(largest)}`, { hint });
    return length > SMALL && !this.#hasRoom(length) ? Problem.noRoom() : undefined;
  }

  /** The first chunk, made at least this long. */
  #front(length: number): Buffer {
    if ((this.#chunks[0] as Buffer).length < length) this.#chunks = [Buffer.concat(this.#chunks)];
    return this.#chunks[0] as Buffer;
  }

  #take(length: number): Buffer {
    const front = this.#front(length);
    this.#size -= length;
    if (front.length === length) return this.#chunks.shift() as Buffer;
    this.#chunks[0] = front.subarray(length);
    return front.subarray(0, length);
  }
}
