import { Recent } from "../recent.ts";
import { ServerError } from "./errors.ts";

/** Token buckets, by name. Each holds one period's worth, and fills evenly. */
export class Rates {
  readonly #buckets = new Recent<string, { tokens: number; time: number }>(10_000);
  readonly #period: number;
  readonly #what: string;

  constructor(what: string, periodMs: number) {
    this.#what = what;
    this.#period = periodMs;
  }

  /** Takes `amount`, even into debt, and gives what there was before. */
  spend(name: string, perPeriod: number, amount: number, now = performance.now()): number {
    const most = Math.max(1, perPeriod);
    const { tokens: had = most, time = now } = this.#buckets.get(name) ?? {};
    const tokens = Math.min(most, had + ((now - time) * perPeriod) / this.#period);
    this.#buckets.set(name, { tokens: tokens - amount, time: now });
    return tokens;
  }

  /** @throws ServerError 429 unless a token is left, with the time until one is. */
  require(name: string, perPeriod: number, now = performance.now()): void {
    const tokens = this.spend(name, perPeriod, 0, now);
    if (tokens >= 1) return;
    const retryAfter = Math.ceil(((1 - tokens) * this.#period) / perPeriod / 1000);
    throw new ServerError(429, `more than ${perPeriod} ${this.#what}; try again in ${retryAfter}s`, { retryAfter });
  }

  /** @throws ServerError 429 */
  take(name: string, perPeriod: number, now = performance.now()): void {
    this.require(name, perPeriod, now);
    this.spend(name, perPeriod, 1, now);
  }
}
