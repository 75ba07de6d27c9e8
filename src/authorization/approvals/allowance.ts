import { formatSize } from "../../policy/units.ts";

/** As JSON. One held action has to fit a frame of the control socket. */
const MOST_BYTES = { each: 3 * 1024 ** 2, together: 32 * 1024 ** 2 };
const MINUTE = 60_000;

/** Keeps a workload from wearing a person down with prompts, and from filling the supervisor's memory with them. */
export class Allowance {
  readonly #limits: { perMinute: number; maxHeld: number };
  #recent: number[] = [];

  constructor(limits: { perMinute: number; maxHeld: number }) {
    this.#limits = limits;
  }

  /** Counts one more prompt beside those that are `held`, or says why there may be none. */
  admit(size: number, held: { size: number }[]): string | undefined {
    const { perMinute, maxHeld } = this.#limits;
    const now = performance.now();
    this.#recent = this.#recent.filter((time) => now - time < MINUTE);
    if (size > MOST_BYTES.each) return `it is too large to show to a person (over ${formatSize(MOST_BYTES.each)})`;
    if (held.length >= maxHeld) return `${maxHeld} actions wait for a person already (approvals.maxHeld)`;
    if (held.reduce((sum, other) => sum + other.size, size) > MOST_BYTES.together) {
      return `what waits for a person would pass ${formatSize(MOST_BYTES.together)}`;
    }
    if (this.#recent.length >= perMinute) {
      return `a person was asked ${perMinute} times within a minute (approvals.perMinute)`;
    }
    this.#recent.push(now);
    return undefined;
  }
}
