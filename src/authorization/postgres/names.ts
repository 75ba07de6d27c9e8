/**
 * What the server has under each name of a prepared statement or a portal. To believe in one that the server has lost is
 * harmless. To take one for another is not, so a definition counts only once the server has confirmed it.
 */
import { isDeepStrictEqual } from "node:util";

/** Told, in the order of the messages, what the server did. `unsure` means that it may have been done. */
export type Change = (outcome: "done" | "failed" | "unsure") => void;

/** Thrown where the answer depends on replies that are still to come. */
export const NOT_YET = Symbol("not yet");

const OVERHEAD = 512;

export class Names<T extends { size: number }> {
  /** Roughly, the memory that is held. */
  size = 0;
  readonly #confirmed = new Map<string, T>();
  readonly #proposed = new Map<string, { value: T; batch: number }>();

  /** After a failure the server skips the rest of a batch, so within one a definition can be taken for granted. */
  get(name: string, batch: number): T | undefined {
    const proposal = this.#proposed.get(name);
    if (proposal && proposal.batch !== batch) throw NOT_YET;
    return proposal ? proposal.value : this.#confirmed.get(name);
  }

  propose(name: string, value: T, batch: number): Change {
    const proposal = { value, batch };
    this.#proposed.set(name, proposal);
    this.size += value.size + OVERHEAD;
    return (outcome) => {
      if (this.#proposed.get(name) === proposal) this.#proposed.delete(name);
      if (outcome === "done" || (outcome === "unsure" && !isDeepStrictEqual(this.#confirmed.get(name), value))) {
        this.forget(name);
      }
      if (outcome === "done") this.#confirmed.set(name, value);
      else this.size -= value.size + OVERHEAD;
    };
  }

  forget(name: string): void {
    const value = this.#confirmed.get(name);
    if (value) this.size -= value.size + OVERHEAD;
    this.#confirmed.delete(name);
  }

  forgetAll(except?: string): void {
    for (const name of this.#confirmed.keys()) if (name !== except) this.forget(name);
  }
}
