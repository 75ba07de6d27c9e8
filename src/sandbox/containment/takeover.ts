/**
 * Carries out a kill order for a supervisor that does not answer. That process may be an application with other
 * sandboxes, so it is never signalled.
 */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { reclaimCredentials } from "../../credentials/index.ts";
import type { EventInput } from "../../evidence/events.ts";
import { seizeLog } from "../../evidence/seize.ts";
import { removePlaced } from "../../isolation/kubernetes/placement.ts";
import { withLock } from "../../state/workspace/helper.ts";
import { isAlive, pidOf } from "../runs/owner.ts";
import { attemptAll, reclaimRun } from "../runs/reclaim.ts";
import { type Claim, runDirectory, scratchOf, workspaceOf } from "../runs/runs.ts";
import { cutEvent, describeOrder, readOrder } from "./kill-order.ts";
import { describeProcesses, isRunning, ProcessTable, signalAll } from "./processes.ts";

const KILLED = 137;
const DYING_MS = 10_000;

/** Ends every process of a run, and waits for that. */
export async function destroy({ id, owner }: Claim): Promise<void> {
  await removePlaced(scratchOf(runDirectory(id)));
  if (isAlive(owner) === undefined) {
    throw new Error("its processes are in another PID namespace. It is cut off; to end them, run this command there");
  }
  const [table, supervisor] = [new ProcessTable(), pidOf(owner) ?? -1];
  const doomed = [...table.keepers(id, supervisor), ...table.launchers(id, supervisor)];
  await signalAll("SIGKILL", doomed);
  for (const began = performance.now(); doomed.some(isRunning); await sleep(5)) {
    if (performance.now() - began > DYING_MS) throw new Error("its processes are killed, but the kernel holds some");
  }
}

/** Gives nothing for a process that has gone, or cannot be looked into. */
function inspect<Item>(owner: string, read: (directory: string) => Item[]): Item[] {
  try {
    return read(`/proc/${pidOf(owner)}`);
  } catch {
    return [];
  }
}

/** Revoking takes the key that minted. Whoever pulls the switch is seldom in the shell that exported it. */
function environmentOf(owner: string): NodeJS.ProcessEnv {
  const entries = inspect(owner, (directory) => readFileSync(`${directory}/environ`, "utf8").split("\0"));
  return { ...process.env, ...Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2))) };
}

/** A supervisor that was stopped in the middle of a diff or an apply holds the workspace's lock, and would hold us. */
function isAtWork({ id, owner }: Claim): boolean {
  const open = inspect(owner, (directory) =>
    readdirSync(`${directory}/fd`).flatMap((fd) => inspect(owner, () => [readlinkSync(`${directory}/fd/${fd}`)])),
  );
  return open.some((path) => path.endsWith(workspaceOf(`/runs/${id}`)));
}

/** Each step is taken whatever became of those before. Gives what could not be done. */
export function takeOver(claim: Claim): Promise<string[]> {
  const { id, owner } = claim;
  const directory = runDirectory(id);
  // Two people may pull the switch at once.
  return withLock(directory, async () => {
    const order = readOrder(id);
    const problems: string[] = [];
    const attempt = async (step: () => unknown) => void problems.push(...(await attemptAll([step])));
    let record: ReturnType<typeof seizeLog>;
    let parent = 1;
    const note = (event: EventInput) => attempt(() => record?.({ ...event, parent }));

    await attempt(() => {
      record = seizeLog(id);
      parent = record?.({ ...cutEvent(order), forced: true }) ?? 1;
    });
    const inside = new ProcessTable().inside(id, pidOf(owner) ?? -1);
    await note({ type: "kill", action: "freeze", ...describeProcesses(inside) });
    const revoking = await attemptAll([() => reclaimCredentials(directory, environmentOf(owner))]);
    await note({ type: "kill", action: revoking.length > 0 ? "revoke-failed" : "revoke", reason: revoking[0] });
    const surviving = await attemptAll([() => destroy(claim)]);
    await note({ type: "kill", action: surviving.length > 0 ? "destroy-failed" : "destroy", reason: surviving[0] });
    // Nothing is removed from under processes that still run, and the run stays listed.
    if (surviving.length > 0) return [...problems, ...revoking, ...surviving];
    const reason = `${describeOrder(order)}. Its supervisor did not answer`;
    await note({ type: "run.end", ending: "killed", reason, exitCode: KILLED });
    return [...problems, ...(await reclaimRun(claim, { revoking, work: isAtWork(claim) }))];
  });
}
