import type { RunEvent } from "./events.ts";

const MOST_LISTED = 1000;

/** Refusals of one target for one reason. */
export interface Refused {
  type: RunEvent["type"];
  target: string;
  reason: string;
  /** The value of `--allow` that would let it through. */
  rule?: string;
  count: number;
}

/** Sums up a run's decisions as they are made. */
export class Tally {
  /** By target: attempts that were allowed, less those that then failed, and why the last of those did. */
  readonly #allowed = new Map<string, { successes: number; failure?: string }>();
  readonly #refused = new Map<string, Refused>();

  add(event: RunEvent): void {
    if (event.decision === "deny") this.#addRefusal(event);
    if (event.decision === "allow" && event.type === "egress") this.#addAttempt(event);
  }

  #addAttempt({ target = "", failed, reason }: RunEvent): void {
    const entry = this.#allowed.get(target) ?? { successes: 0 };
    entry.successes += failed ? -1 : 1;
    if (failed) entry.failure = reason;
    if (this.#allowed.size < MOST_LISTED) this.#allowed.set(target, entry);
  }

  #addRefusal({ type, target = "", reason = "", rule, count = 1 }: RunEvent): void {
    let entry: Refused = { type, target, reason, rule, count: 0 };
    let key = JSON.stringify([type, target, reason]);
    if (this.#refused.size >= MOST_LISTED && !this.#refused.has(key)) {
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

  /** A look-up is left out when the connection that followed it says more. */
  get refused(): Refused[] {
    const all = [...this.#refused.values()];
    const targets = [
      ...this.#allowed.keys(),
      ...all.filter(({ type }) => type === "egress").map(({ target }) => target),
    ];
    const hosts = new Set(targets.map((target) => target.replace(/:\d+$/, "")));
    return all.filter(({ type, target }) => type !== "dns" || !hosts.has(target));
  }
}
