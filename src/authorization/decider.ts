import type { Action, Ruling } from "../policy/actions.ts";
import type { Policy } from "../policy/types.ts";

export type Mark = "untrusted" | "sensitive";

/** One run's decision point. It neither logs nor waits. */
export interface Decider {
  /** `prior` is what the egress rules made of an `http` or a `connect` action. It never throws: a fault denies. */
  decide(action: Action, prior?: Ruling): Ruling;
  /** Hears that an action is about to happen. Gives the marks that the run gains by it, which can change rulings. */
  observe(action: Action): Mark[];
  /** What the run has read so far. */
  readonly marks: readonly Mark[];
}

export async function createDecider(_policy: Policy, _run: string): Promise<Decider> {
  return {
    decide: (_action, prior) => prior ?? { effect: "ask", reason: "no rule allows it" },
    observe: () => [],
    marks: [],
  };
}
