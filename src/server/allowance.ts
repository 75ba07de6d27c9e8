/** Counts what the server keeps in memory for its clients, so that no number of slow readers can exhaust it. */
import { WINDOW } from "../isolation/frames.ts";
import { ServerError } from "./errors.ts";

/** What waits for a program's reader: a window for each output, and as much again on its way out. */
export const PER_STREAM = 4 * WINDOW;
/** What a piece of a body costs beside its bytes, of which it may have only one. */
export const PER_PIECE = 256;
/** Each request has this much of its own, so a tenant at its limit can still list, signal and end things. */
const PER_REQUEST = 64 * 1024;

export interface Source {
  /** Takes all of it, or nothing. */
  take(bytes: number): boolean;
  giveBack(bytes: number): void;
}

/** A limit of its own on what is taken from `source`. */
export class Allowance implements Source {
  readonly #source: Source | undefined;
  #left: number;

  constructor(bytes: number, source?: Source) {
    this.#left = bytes;
    this.#source = source;
  }

  take(bytes: number): boolean {
    if (bytes > this.#left || this.#source?.take(bytes) === false) return false;
    this.#left -= bytes;
    return true;
  }

  giveBack(bytes: number): void {
    this.#left += bytes;
    this.#source?.giveBack(bytes);
  }
}

/** The whole server's. Beside other tenants, none may hold more than it leaves free. */
export class Buffers {
  readonly held = new Map<string, number>();
  readonly #isShared: () => boolean;
  #free: number;

  constructor(bytes: number, isShared: () => boolean) {
    this.#free = bytes;
    this.#isShared = isShared;
  }

  shareOf(tenant: string): Source {
    const held = () => this.held.get(tenant) ?? 0;
    const add = (bytes: number) => {
      this.held.set(tenant, held() + bytes);
      this.#free -= bytes;
    };
    return {
      take: (bytes) => {
        const fits = bytes === 0 || this.#free - bytes >= (this.#isShared() ? held() + bytes : 0);
        if (fits) add(bytes);
        return fits;
      },
      giveBack: (bytes) => add(-bytes),
    };
  }
}

/** All that a request has taken goes back when `over` aborts. */
export function forRequest(share: Source, over: AbortSignal): Source {
  let held = 0;
  const excess = (bytes: number) => (over.aborted ? 0 : Math.max(0, bytes - PER_REQUEST));
  over.addEventListener("abort", () => share.giveBack(Math.max(0, held - PER_REQUEST)));
  return {
    take(bytes) {
      over.throwIfAborted();
      const fits = share.take(excess(held + bytes) - excess(held));
      if (fits) held += bytes;
      return fits;
    },
    giveBack(bytes) {
      share.giveBack(excess(held) - excess(held - bytes));
      held -= bytes;
    },
  };
}

const FIX = "Read or close some streams, ask for less at once, or have the operator raise capacity.buffers.";
const NO_ROOM = "the tenant may hold no more of the server's memory";

/** Gives the function that gives it back. @throws ServerError 429 */
export function hold(source: Source, bytes: number): () => void {
  if (!source.take(bytes)) throw new ServerError(429, `${NO_ROOM}\n  ${FIX}`, { retryAfter: 5 });
  return () => source.giveBack(bytes);
}

/** For the outcome of something that has been done. A client takes a 429 to mean that it has not, and tries again. */
export function holdReply(source: Source, bytes: number): () => void {
  if (!source.take(bytes)) throw new ServerError(507, `the reply was dropped, since ${NO_ROOM}\n  ${FIX}`);
  return () => source.giveBack(bytes);
}
