import type { Ruling } from "../../policy/actions.ts";

export const EFFECTS = ["deny", "ask", "allow"] as const;
const VERBS = { deny: "denied", ask: "held", allow: "allowed" };

export const ruledBy = (effect: Ruling["effect"], rule: string): Ruling => ({
  effect,
  reason: `${VERBS[effect]} by ${rule}`,
});

/** Deny beats ask beats allow, and among equals the first counts. */
export function strictest(rulings: Ruling[]): Ruling {
  return rulings.reduce((worst, one) => (EFFECTS.indexOf(one.effect) < EFFECTS.indexOf(worst.effect) ? one : worst));
}
