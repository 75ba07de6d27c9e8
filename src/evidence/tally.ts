import type { RunEvent } from "./events.ts";

const MOST_LISTED = 1000;

/** Refusals of one target for one reason. */
export interface Refused {
  type: RunEvent["type"];
  target: string;
  reason: string;
  /** The value of `--allow` that would let it through. */
  rule?: string;
  /** The first program that was refused, where the tier names one. */
  program?: string;
  count: number;
}

/** Sums up a run's decisions as they are made. */
export class Tally {
  /** By target: attempts that were allowed, less those that then failed, and why the last of those did. */
  readonly #allowed = new Map<string, { successes: number; failure?: string }>();
  readonly #refused = new Map<string, Refused>();
  /** By type, so that a flood of one leaves room for the others. */
  readonly #listed = new Map<string, number>();

  add(event: RunEvent): void {
    // The gate that asked logs the same refusal.
    if (event.decision === "deny" && event.type !== "approval") this.#addRefusal(event);
    if (event.decision === "allow" && event.type === "egress") this.#addAttempt(event);
  }

  #addAttempt({ target = "", failed, reason }: RunEvent): void {
    const entry = this.#allowed.get(target) ?? { successes: 0 };
    entry.successes += failed ? -1 : 1;
    if (failed) entry.failure = reason;
    if (this.#allowed.size < MOST_LISTED) this.#allowed.set(target, entry);
  }

  #addRefusal({ type, target = "", reason = "", rule, program, count = 1 }: RunEvent): void {
    let entry: Refused = { type, target, reason, rule, count: 0, ...(typeof program === "string" && { program }) };
    let key = JSON.stringify([type, target, reason]);
    const listed = this.#listed.get(type) ?? 0;
    if (!this.#refused.has(key)) this.#listed.set(type, listed + 1);
    if (listed >= MOST_LISTED && !this.#refused.has(key)) {
      key = type;
      entry = { type, target: "*", reason: "too many refusals to list", count: 0 };
    }
    entry = this.#refused.get(key) ?? entry;
    entry.count += Number(count);
    this.#refused.set(key, entry);
  }

  /** Each as `host:port`. */
  get reached(): string[] {
    return [...this.#allowed].flatMap(([target, { successes }]) => (successes > 0 ? [target] : []));
  }

  /** What was allowed and never answered. */
  get unreachable(): { target: string; reason: string }[] {
    return [...this.#allowed].flatMap(([target, { successes, failure = "" }]) =>
      successes > 0 ? [] : [{ target, reason: failure }],
    );
  }

  /** A look-up is left out when the connection that followed it says more. Each type's first comes before any's second. */
  get refused(): Refused[] {
    const all = [...this.#refused.values()];
    const targets = [
      ...this.#allowed.keys(),
      ...all.filter(({ type }) => type === "egress").map(({ target }) => target),
    ];
    const hosts = new Set(targets.map((target) => target.replace(/:\d+$/, "")));
    const kept = all.filter(({ type, target }) => type !== "dns" || !hosts.has(target));
    const firsts = new Set(new Map(kept.toReversed().map((entry) => [entry.type, entry])).values());
    return [...kept.filter((entry) => firsts.has(entry)), ...kept.filter((entry) => !firsts.has(entry))];
  }
}
