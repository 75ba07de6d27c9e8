import type { Action, Ruling } from "../policy/actions.ts";
import { formatShortRule } from "../policy/authorization/index.ts";
import type { Policy } from "../policy/types.ts";
import { defaultRuling } from "./rules/defaults.ts";
import { ruleMatches } from "./rules/match.ts";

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

const VERBS = { deny: "denied", ask: "held", allow: "allowed" };

export async function createDecider({ authorization }: Policy, _run: string): Promise<Decider> {
  const decide = (action: Action, prior?: Ruling): Ruling => {
    if (prior && (action.kind === "http" || action.kind === "connect")) return prior;
    for (const effect of ["deny", "ask", "allow"] as const) {
      if (effect === "allow" && action.kind === "mcp" && action.definition === "changed")
        return { effect: "ask", reason: "the tool's definition has changed" };
      const rule = authorization[effect].find((one) =>
        ruleMatches(one, action, effect === "allow" ? "surely" : "might"),
      );
      if (rule) return { effect, reason: `${VERBS[effect]} by the rule ${formatShortRule(rule)}` };
    }
    return defaultRuling(action, authorization.protectedBranches);
  };
  return { decide, observe: () => [], marks: [] };
}
