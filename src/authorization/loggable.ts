import type { Action } from "../policy/actions.ts";

const MOST = { actions: 100, input: 4096 };

/** An action as the log holds it. `inputSize` says that `input` is not whole: it was large, or held a likely secret. */
export type LoggedAction = Action & { inputSize?: number };

export function loggable(actions: Action[]): LoggedAction[] {
  return actions.slice(0, MOST.actions).map((action) => {
    const size = "input" in action ? JSON.stringify(action.input).length : 0;
    return size > MOST.input ? { ...action, input: {}, inputSize: size } : action;
  });
}
