import { hasInput, type Mask, maskActions } from "../masking.ts";
import type { Asked } from "./asked.ts";

/** A copy for people and webhooks. It says when something was blanked, which is then no longer exactly the action. */
export function presented({ actions, target, shown, reason }: Asked, mask: Mask): Asked {
  if (!hasInput(actions)) return structuredClone({ actions, target, shown, reason });
  const masked = Object.fromEntries(Object.entries(shown).map(([label, text]) => [label, mask(text)]));
  const changed = Object.keys(shown).some((label) => masked[label] !== shown[label]);
  const warning = changed && { warning: "It holds a real credential, which is blanked here and not in the call." };
  return {
    actions: maskActions(actions, mask),
    target: mask(target),
    shown: { ...warning, ...masked },
    reason: mask(reason),
  };
}
