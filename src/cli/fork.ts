import { policyForFork, snapshotRemote } from "../sandbox/control/remote.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { FOR_ONE_FORK, Sandbox, START } from "../sandbox/sandbox.ts";
import { runOn } from "./operator.ts";
import { type Reporting, supervise } from "./run.ts";

export async function fork(reference: string, words: string[], flags: Reporting & { filesOnly?: boolean }) {
  if (flags.server !== undefined) {
    const [run, { forkRemote }] = [await runOn(flags.server, reference), await import("../client/index.ts")];
    const more = { filesOnly: flags.filesOnly, forgetful: true };
    return supervise(words, flags, async (options) => Sandbox.around(await forkRemote(run, { ...options, ...more })));
  }
  const run = findRun(reference);
  const policy = await policyForFork(run);
  return supervise(words, flags, async (options) => {
    const from = await snapshotRemote(run, { filesOnly: flags.filesOnly, ...FOR_ONE_FORK });
    return Sandbox[START](policy, { ...options, from }).finally(() => Sandbox.removeSnapshot(from));
  });
}
