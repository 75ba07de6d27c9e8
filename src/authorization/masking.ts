/** A tool's input comes from the host, which holds real credentials. Rules see them; the log and a prompt do not. */
import type { Recorder } from "../evidence/events.ts";
import type { Action } from "../policy/actions.ts";

/** More than the log takes of an input. */
const LARGE = 64 * 1024;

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

/** One search of a large input, in place of one for each of a million values. */
function maskInput(input: Record<string, unknown>, mask: Mask): Record<string, unknown> {
  const text = JSON.stringify(input);
  return text.length > LARGE && mask(text) === text ? JSON.parse(text) : (maskJson(input, mask) as typeof input);
}

export function maskActions(actions: Action[], mask: Mask): Action[] {
  return actions.map((action) =>
    "input" in action ? { ...action, tool: mask(action.tool), input: maskInput(action.input, mask) } : action,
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
