/** The one decision point: the egress rules' ruling, the short rules, Cedar, the defaults and the run's marks. */
import { messageOf } from "../errors.ts";
import type { Action, Ruling } from "../policy/actions.ts";
import { formatShortRule } from "../policy/authorization/index.ts";
import type { Policy } from "../policy/types.ts";
import { MARKS, type Mark, Marks } from "./marks.ts";
import { defaultRuling } from "./rules/defaults.ts";
import { ruleMatches } from "./rules/match.ts";
import { EFFECTS, ruledBy, strictest } from "./rules/rulings.ts";
import { getsAround } from "./rules/tunnels.ts";

export type { Mark };

/** One run's decision point. It neither logs nor waits. */
export interface Decider {
  /**
   * `prior` is what the egress rules made of an `http` or a `connect` action, and `together` are all the actions that
   * happen with it, itself included. It never throws: a fault denies.
   */
  decide(action: Action, prior?: Ruling, together?: readonly Action[]): Ruling;
  /** Every ruling that applies. The first of the strictest decides. */
  explain(action: Action, prior?: Ruling, together?: readonly Action[]): Ruling[];
  /** Hears that an action is about to happen. Gives the marks that the run gains by it, which can change rulings. */
  observe(action: Action): Mark[];
  /** Takes on another run's marks. Gives those that are new. */
  inherit(marks: Mark[]): Mark[];
  /** What the run has read so far. */
  readonly marks: readonly Mark[];
}

const UNREAD =
  "which cannot see inside this connection. Bind a postgres or ssh credential to it, or give the rule another host";
const CHANGED: Ruling = { effect: "ask", reason: "the tool's definition has changed since it was accepted" };

/** `inherited` are the marks of the run whose files or memory this one starts from. */
export async function createDecider(policy: Policy, run: string, inherited: readonly Mark[] = []): Promise<Decider> {
  const { authorization } = policy;
  const cedar =
    authorization.cedar.length > 0 ? new (await import("./cedar/index.ts")).CedarRules(policy, run) : undefined;
  const marks = new Marks(policy, inherited);
  const rules = EFFECTS.flatMap((effect) =>
    authorization[effect].map((rule) => ({ rule, ruling: ruledBy(effect, `the rule ${formatShortRule(rule)}`) })),
  );

  function gather(action: Action, prior: Ruling | undefined, together: readonly Action[]): Ruling[] {
    const read = marks.during(action, together);
    const rulings: Ruling[] = [];
    if (action.kind === "http" || action.kind === "connect") {
      // The egress rules always have a say, so nothing else can open what they refuse.
      rulings.push(prior ?? defaultRuling(action, []));
    } else {
      for (const { rule, ruling } of rules) {
        if (ruleMatches(rule, action, ruling.effect === "allow" ? "surely" : "might")) rulings.push(ruling);
      }
    }
    if (action.kind === "connect") {
      for (const { rule, ruling } of rules) {
        if (ruling.effect === "allow" || getsAround(policy, rule, action) !== "does") continue;
        rulings.push({ ...ruling, reason: `${ruling.reason}, ${UNREAD}` });
      }
    }
    if (cedar) rulings.push(...cedar.rulings(action, read));
    if (rulings.length === 0) rulings.push(defaultRuling(action, authorization.protectedBranches));
    if (action.kind === "mcp" && action.definition === "changed") rulings.unshift(CHANGED);
    // It comes first, since a person who is asked anyway has to hear this above all.
    const held = marks.ruling(action, read);
    if (held) rulings.unshift(held);
    return rulings;
  }

  function explain(action: Action, prior?: Ruling, together: readonly Action[] = [action]): Ruling[] {
    try {
      return gather(action, prior, together);
    } catch (error) {
      return [{ effect: "deny", reason: `it could not be decided: ${messageOf(error).slice(0, 200)}` }];
    }
  }

  function gainedBy(action: Action): Mark[] {
    try {
      return marks.gainedBy(action);
    } catch {
      // Input that is nested too deep to match could name any source.
      return MARKS.filter((mark) => authorization[mark].length > 0 && !marks.held.includes(mark));
    }
  }

  return {
    explain,
    decide: (action, prior, together) => strictest(explain(action, prior, together)),
    observe(action) {
      const gained = gainedBy(action);
      marks.add(gained);
      return gained;
    },
    inherit(others) {
      const gained = others.filter((mark) => !marks.held.includes(mark));
      marks.add(gained);
      return gained;
    },
    get marks() {
      return marks.held;
    },
  };
}
