/** Counts the events that a rule of the policy matches. */
import { glob } from "../../policy/glob.ts";
import type { TripwireRule } from "../../policy/tripwires.ts";
import type { EventInput } from "../events.ts";

export class RuleCounter {
  readonly rule: TripwireRule;
  readonly #pattern: string | undefined;
  /** When each of the last `count` matches came, as a ring. */
  #times: number[] = [];
  #seen = 0;

  constructor(rule: TripwireRule) {
    this.rule = rule;
    this.#pattern = rule.when.target?.toLowerCase();
  }

  /** Whether this event, standing for `times` like it, sets the rule off. The count then starts again. */
  add(event: EventInput, times: number, now: number): boolean {
    if (!this.#matches(event)) return false;
    const { count, within = Infinity } = this.rule;
    for (let left = Math.min(times, count); left > 0; left--) this.#times[this.#seen++ % count] = now;
    const oldest = this.#times[this.#seen % count];
    if (oldest === undefined || now - oldest > within) return false;
    this.#times = [];
    this.#seen = 0;
    return true;
  }

  #matches({ type, decision, target = "" }: EventInput): boolean {
    const { when } = this.rule;
    // An alert has a decoy's or a rule's name as its target, and is not what a rule for every type means.
    if (when.type ? when.type !== type : type === "tripwire") return false;
    if (when.decision && when.decision !== decision) return false;
    if (this.#pattern === undefined) return true;
    const text = target.toLowerCase();
    return glob(this.#pattern, text) || glob(this.#pattern, text.replace(/:\d{1,5}$/, ""));
  }
}
