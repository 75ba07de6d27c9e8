import type { EventInput } from "./events.ts";

/** In each period: how often one refusal is written out, and how many different ones. */
export const FOLD = { periodMs: 10_000, alike: 20, kinds: 1000 };

/** Keeps a flood of refusals from filling the disk. What it holds back is counted, and written at the period's end. */
export class Folder {
  readonly #seen = new Map<string, { event: EventInput; times: number }>();
  readonly #others = new Map<EventInput["type"], number>();

  /** Whether to write this event now. */
  admits(event: EventInput): boolean {
    const key = JSON.stringify([event.type, event.target, event.reason]);
    const known = this.#seen.get(key);
    if (known) return ++known.times <= FOLD.alike;
    if (this.#seen.size < FOLD.kinds) {
      this.#seen.set(key, { event, times: 1 });
      return true;
    }
    this.#others.set(event.type, (this.#others.get(event.type) ?? 0) + 1);
    return false;
  }

  /** Ends the period, and gives one event with a `count` for each kind that was held back. */
  drain(): EventInput[] {
    const counts: EventInput[] = [];
    for (const { event, times } of this.#seen.values()) {
      const { type, decision, target, reason, rule } = event;
      if (times > FOLD.alike) counts.push({ type, decision, target, reason, rule, count: times - FOLD.alike });
    }
    for (const [type, count] of this.#others) {
      counts.push({ type, decision: "deny", target: "*", reason: "too many refusals to list", count });
    }
    this.#seen.clear();
    this.#others.clear();
    return counts;
  }
}
