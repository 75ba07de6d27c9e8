import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError } from "../errors.ts";
import { killRemote } from "./remote.ts";
import { findRun, liveRuns } from "./runs.ts";

const DEADLINE_MS = 60_000;

/** Ends a run that another process supervises, and waits until it is cleaned up. */
export async function killRun(id: string): Promise<void> {
  const began = Date.now();
  // A run that has only just been claimed does not listen yet, and one that is ending no longer does.
  while (findRun(id).live) {
    const left = DEADLINE_MS - (Date.now() - began);
    if (left <= 0) {
      const pid = liveRuns().find((run) => run.id === id)?.pid;
      throw new CofferdamError("run", `the process that supervises run ${id} does not answer`, {
        fix: `End that process, and its sandboxes die with it: kill -KILL ${pid}`,
      });
    }
    await Promise.race([killRemote(findRun(id)).catch(() => sleep(20)), sleep(left, undefined, { ref: false })]);
  }
}
