/** Which rule decides an action, and which others match it. */
import type { Mark } from "../../authorization/decider.ts";
import { strictest } from "../../authorization/rules/rulings.ts";
import type { Action, Ruling } from "../../policy/actions.ts";
import { namesHost } from "../../policy/egress/decide.ts";
import { formatRule, matches } from "../../policy/egress/index.ts";
import { forbids } from "../../policy/egress/match.ts";
import type { Policy } from "../../policy/types.ts";
import { Judge, requestOf } from "./judge.ts";

export interface Step extends Ruling {
  action: Action;
  /** The rules that match too. */
  others: Ruling[];
  /** What the run would count as having read afterwards, and had not before. */
  marks: Mark[];
}

export interface Explanation extends Ruling {
  steps: Step[];
}

/** The gateway names one rule only. */
function egressRulings({ egress }: Policy, action: Action, named: Ruling[]): Ruling[] {
  if (action.kind !== "http" && action.kind !== "connect") return [];
  const subject = action.kind === "http" ? requestOf(action) : { host: action.host, port: action.port };
  return (["deny", "ask", "allow"] as const).flatMap((effect) =>
    [...egress[effect]]
      .filter(namesHost)
      .filter((rule) =>
        effect === "allow"
          ? "tcp" in rule === (action.kind === "connect") && matches(rule, subject)
          : forbids(rule, subject),
      )
      .map(formatRule)
      .filter(
        (rule) => !named.some((one) => one.effect === effect && one.reason.replace(/ asks$/, "").endsWith(` ${rule}`)),
      )
      .map((rule) => ({ effect, reason: `the egress rule ${rule} matches` })),
  );
}

/** `stages` happen in turn, such as a connection and then a query on it. The actions of one happen together. */
export async function explainActions(policy: Policy, stages: Action[][], after: Mark[] = []): Promise<Explanation> {
  const judge = await Judge.create(policy, "explained", after);
  const steps = stages.flatMap((together) =>
    together
      .map((action) => ({ action, rulings: judge.rulings(action, together) }))
      .map(({ action, rulings }) => {
        const ruling = strictest(rulings);
        const others = [...rulings.filter((one) => one !== ruling), ...egressRulings(policy, action, rulings)];
        return { action, ...ruling, others, marks: ruling.effect === "deny" ? [] : judge.decider.observe(action) };
      }),
  );
  // Among equals the last is the one that was asked about.
  const { effect, reason } = strictest([...steps].reverse());
  return { effect, reason, steps };
}
