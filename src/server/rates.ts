import { Recent } from "../egress/recent.ts";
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

  /** @throws ServerError 429, with the time until it would pass. */
  take(name: string, perPeriod: number, now = performance.now()): void {
    const most = Math.max(1, perPeriod);
    const { tokens: had = most, time = now } = this.#buckets.get(name) ?? {};
    const tokens = Math.min(most, had + ((now - time) * perPeriod) / this.#period);
    this.#buckets.set(name, { tokens: tokens >= 1 ? tokens - 1 : tokens, time: now });
    if (tokens >= 1) return;
    const retryAfter = Math.ceil(((1 - tokens) * this.#period) / perPeriod / 1000);
    throw new ServerError(429, `more than ${perPeriod} ${this.#what}; try again in ${retryAfter}s`, { retryAfter });
  }
}
