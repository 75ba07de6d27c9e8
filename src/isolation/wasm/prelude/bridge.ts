/** The prelude runs inside QuickJS, and is no more trusted than the program. This is its one way to the host. */
import type { HostCalls } from "../host/calls.ts";

export interface Answer {
  value?: unknown;
  error?: { name: string; message: string; code?: string };
}

const callHost = Reflect.get(globalThis, "callHost") as (name: string, id: number, ...args: unknown[]) => Answer;
Reflect.deleteProperty(globalThis, "callHost");

const waiting = new Map<number, (answer: Answer) => void>();
let last = 0;

export const newKey = () => ++last;

function unwrap({ value, error }: Answer): unknown {
  if (!error) return value;
  const thrown = error.name === "TypeError" ? new TypeError(error.message) : new Error(error.message);
  throw error.code === undefined ? thrown : Object.assign(thrown, { code: error.code });
}

export function call<Name extends keyof HostCalls>(name: Name, ...args: Parameters<HostCalls[Name]>) {
  return unwrap(callHost(name, 0, ...args)) as ReturnType<HostCalls[Name]>;
}

/** For a call that the host answers later. Until it has, the program does not end. */
export async function request<Name extends keyof HostCalls>(
  name: Name,
  ...args: Parameters<HostCalls[Name]>
): Promise<Awaited<ReturnType<HostCalls[Name]>>> {
  const id = newKey();
  unwrap(callHost(name, id, ...args));
  const answer = await new Promise<Answer>((resolve) => waiting.set(id, resolve));
  return unwrap(answer) as Awaited<ReturnType<HostCalls[Name]>>;
}

export function settle(id: number, answer: Answer): void {
  waiting.get(id)?.(answer);
  waiting.delete(id);
}
