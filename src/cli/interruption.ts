import { constants } from "node:os";

/** Lets `work` clean up after a signal, and then gives the exit code that a shell would. */
export async function untilInterrupted(work: (signal: AbortSignal) => Promise<number>): Promise<number> {
  const interruption = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(name, () => interruption.abort(128 + constants.signals[name]));
  }
  try {
    return await work(interruption.signal);
  } catch (error) {
    if (interruption.signal.aborted) return interruption.signal.reason;
    throw error;
  }
}
