/** A tool's input comes from the host, which holds real credentials. Rules see them; the log and a prompt do not. */
import type { Recorder } from "../evidence/events.ts";
import type { Action } from "../policy/actions.ts";

/** Blanks each real credential in a text. */
export type Mask = (text: string) => string;

export const hasInput = (actions: unknown) => Array.isArray(actions) && actions.some((one: Action) => "input" in one);

function maskJson(value: unknown, mask: Mask): unknown {
  if (typeof value === "string") return mask(value);
  if (typeof value === "number") return mask(`${value}`) === `${value}` ? value : mask(`${value}`);
  if (Array.isArray(value)) return value.map((item) => maskJson(item, mask));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [mask(key), maskJson(item, mask)]));
}

export function maskActions(actions: Action[], mask: Mask): Action[] {
  return actions.map((action) =>
    "input" in action
      ? { ...action, tool: mask(action.tool), input: maskJson(action.input, mask) as typeof action.input }
      : action,
  );
}

export function masking(record: Recorder, mask: Mask): Recorder {
  return (event) => {
    if (!hasInput(event.actions)) return record(event);
    const { target, reason } = event;
    const actions = maskActions(event.actions as Action[], mask);
    return record({ ...event, actions, target: target && mask(target), reason: reason && mask(reason) });
  };
}
