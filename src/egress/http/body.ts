import { PassThrough, type Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { formatSize } from "../../policy/units.ts";
import { checkpoint } from "../checkpoint.ts";
import { Refused } from "../refusal.ts";
import type { Exchange } from "./message.ts";

/** What all of a run's requests may hold in memory, and do. */
export interface Allowance {
  readonly limit: number;
  held: number;
}

export interface ReadOptions {
  /** Sees the bytes so far. */
  enough?(bytes: Buffer): boolean;
  /** How long the client may fall silent, in milliseconds. */
  patience?: number;
}

/** A request's body, whose start or whole can be read before a decision, and which then still goes upstream whole. */
export class RequestBody {
  /** Sees every piece once, before it is used, and throws to refuse it. */
  inspect: ((piece: Buffer) => void) | undefined;
  readonly #exchange: Exchange;
  readonly #allowance: Allowance;
  #room: Buffer | undefined;
  #size = 0;
  #asked = false;
  #released = false;

  constructor(exchange: Exchange, allowance: Allowance) {
    this.#exchange = exchange;
    this.#allowance = allowance;
  }

  async read(limit: number, { enough, patience }: ReadOptions = {}): Promise<Buffer> {
    const { body, hasBody } = this.#exchange;
    const isEnough = () => {
      if (this.#size > 0 && enough?.(this.#start)) return true;
      if (this.#size <= limit) return false;
      throw new Refused({ reason: `its body must be read first, and is over ${formatSize(limit)}`, status: 413 });
    };
    if (!hasBody || isEnough()) return this.#start;
    this.#proceed();
    const pieces = body.iterator({ destroyOnReturn: false });
    for (;;) {
      const { value, done } = await (patience ? within(patience, pieces.next()) : pieces.next());
      if (this.#released || (done && !this.#exchange.bodyIsWhole())) throw new Error("the client left");
      if (done) return this.#start;
      let stops = true;
      try {
        this.#keep(value);
        stops = isEnough();
      } finally {
        if (stops) await pieces.return?.();
      }
      if (stops) return this.#start;
    }
  }

  /** All of it, what was read included. It is called once. */
  stream(failed: (error: unknown) => void): Readable {
    const { body } = this.#exchange;
    this.#proceed();
    const rest = this.inspect ? body.pipe(checkpoint(this.inspect).on("error", failed)) : body;
    if (this.#size === 0) return rest;
    const whole = new PassThrough();
    whole.write(this.#start);
    return rest.pipe(whole);
  }

  /** An answer may come before the whole request has, and many clients read none until they have sent it all. */
  drop(): void {
    const { body, hasBody, version } = this.#exchange;
    if (hasBody || version === "2") body.unpipe().resume();
    if (!hasBody || !this.inspect) return;
    const look = (piece: Buffer) => {
      try {
        this.inspect?.(piece);
      } catch {
        // The attempt has been seen, and nothing of it goes anywhere.
        body.off("data", look).resume();
      }
    };
    body.on("data", look);
  }

  /** Drops the rest, and settles once it has all come. */
  async drain(): Promise<void> {
    if (!this.#exchange.hasBody) return;
    this.#proceed();
    this.drop();
    await finished(this.#exchange.body, { writable: false });
  }

  release(): void {
    if (!this.#released) this.#allowance.held -= this.#size;
    this.#released = true;
  }

  get #start(): Buffer {
    return this.#room?.subarray(0, this.#size) ?? Buffer.alloc(0);
  }

  #proceed(): void {
    if (!this.#asked) this.#exchange.proceed();
    this.#asked = true;
  }

  #keep(piece: Buffer): void {
    this.inspect?.(piece);
    const { limit, held } = this.#allowance;
    if (held + piece.length > limit) {
      throw new Refused({ reason: `the run has ${formatSize(limit)} of bodies waiting`, status: 429 });
    }
    const size = this.#size + piece.length;
    if (!this.#room || size > this.#room.length)
      this.#room = Buffer.concat([this.#start], Math.max(size, 2 * this.#size));
    piece.copy(this.#room, this.#size);
    this.#allowance.held += piece.length;
    this.#size = size;
  }
}

function within<T>(milliseconds: number, step: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const reason = "its body must be read first, and is a stream that does not end";
    const timer = setTimeout(() => reject(new Refused({ reason })), milliseconds);
    step.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
