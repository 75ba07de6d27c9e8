import { CofferdamError } from "../errors.ts";
import { printable } from "../text.ts";
import type { Machine } from "./backend.ts";

const HOLD_DEADLINE_MS = 60_000;

/** Waits for what a sandbox may never give. */
export async function answerOf<T>(machine: Machine, answer: Promise<T>, milliseconds: number): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const failure = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error("the sandbox does not answer")), milliseconds);
    machine.stopped.then((errors) => reject(new Error(`the sandbox has ended. ${errors.slice(0, 300)}`.trim())));
  });
  return Promise.race([answer, failure]).finally(() => clearTimeout(timer));
}

export function unsavable(obstacle: string): CofferdamError {
  return new CofferdamError("snapshot", `gVisor cannot save its memory: ${printable(obstacle.slice(0, 300))}`, {
    fix: "End that process, or save the files alone: --files-only",
  });
}

/**
 * Holds the guest, and gives the connections that must be reset before it is saved. It rejects for any other obstacle.
 * The caller releases the guest either way.
 */
export async function holdGuest(machine: Machine): Promise<string[]> {
  const answer = await answerOf(machine, machine.channel.hold(), HOLD_DEADLINE_MS);
  const connections = answer.split(" ").filter(Boolean);
  if (connections.every((word) => /^[\dA-F]{16}$/.test(word))) return connections;
  throw unsavable(answer);
}
