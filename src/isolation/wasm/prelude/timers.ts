import { call, newKey, request } from "./bridge.ts";

type Callback = (...args: unknown[]) => void;

const active = new Set<number>();
const AT_ONCE = -1;

function schedule(callback: Callback, delay: number, args: unknown[], repeats: boolean): number {
  if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
  const key = newKey();
  const fire = () => {
    if (!active.has(key)) return;
    if (repeats) wait();
    else active.delete(key);
    callback(...args);
  };
  // The wait fails only when it is cancelled.
  const wait = () => void request("sleep", key, delay).then(fire, () => {});
  active.add(key);
  wait();
  return key;
}

function clear(key: number): void {
  if (active.delete(key)) call("cancel", key);
}

const milliseconds = (delay: unknown) => Math.max(Number(delay) || 0, 0);

export const timers = {
  setTimeout: (run: Callback, delay?: number, ...args: unknown[]) => schedule(run, milliseconds(delay), args, false),
  setInterval: (run: Callback, delay?: number, ...args: unknown[]) => schedule(run, milliseconds(delay), args, true),
  setImmediate: (run: Callback, ...args: unknown[]) => schedule(run, AT_ONCE, args, false),
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
};
