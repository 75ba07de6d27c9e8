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
  readonly #reached = new Set<string>();
  readonly #refused = new Map<string, Refused>();

  add({ type, decision, target = "", reason = "", rule, count = 1 }: RunEvent): void {
    if (type === "egress" && decision === "allow" && this.#reached.size < MOST_LISTED) this.#reached.add(target);
    if (decision !== "deny") return;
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
    return [...this.#reached];
  }

  /** A look-up is left out when the connection that followed it says more. */
  get refused(): Refused[] {
    const all = [...this.#refused.values()];
    const targets = [...this.#reached, ...all.filter(({ type }) => type === "egress").map(({ target }) => target)];
    const hosts = new Set(targets.map((target) => target.replace(/:\d+$/, "")));
    return all.filter(({ type, target }) => type !== "dns" || !hosts.has(target));
  }
}
