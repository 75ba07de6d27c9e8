/** The kill switch, from outside. containment.ts is the supervisor's side, and takeover.ts stands in for a silent one. */
import { setMaxListeners } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { describeAccount } from "../../account.ts";
import { CofferdamError, messageOf } from "../../errors.ts";
import { encodeFrame, Frame } from "../../isolation/frames.ts";
import { controlAddress } from "../control/control.ts";
import { isAlive, isStopped, pidOf } from "../runs/owner.ts";
import { attemptAll, reclaimNow } from "../runs/reclaim.ts";
import { type Claim, claims, findRun, type RunInfo, readClaim, runDirectory } from "../runs/runs.ts";
import { leaveNotice } from "./kill-notice.ts";
import { type KillOrder, placeOrder } from "./kill-order.ts";
import { ProcessTable, signalAll } from "./processes.ts";
import { destroy, takeOver } from "./takeover.ts";

/** A supervisor that says nothing for so long is taken to be wedged. It does no harm if it was only slow. */
const PATIENCE_MS = 1000;
const DEADLINE_MS = 60_000;
const PING_EVERY_MS = 250;

/** Which runs: one by its id, a prefix of that or `last`; those of an agent, a tenant or both; or all. */
export interface KillTarget {
  run?: string;
  agent?: string;
  tenant?: string;
  all?: boolean;
}

export interface KillOptions {
  /** For the log. */
  reason?: string;
  /** On whose behalf, such as `dashboard`. The log names the account and the process in any case. */
  by?: string;
  /** @internal For a server's client: it spares the runs that no server started, and the log names `by` alone. */
  hosted?: boolean;
  /** @internal The order as a replica has passed it on. */
  relayed?: KillOrder & { shared: number };
}

/** A run that the kill switch ended. */
export interface Killed extends Partial<RunInfo> {
  id: string;
  /** Its supervisor did not answer, so all was done from outside. */
  forced: boolean;
  /** What is left undone, such as a token that its provider would not revoke. */
  problems: string[];
}

export function checkTarget({ run, agent, tenant, all }: KillTarget): void {
  if ([run, agent ?? tenant, all || undefined].filter((way) => way !== undefined).length !== 1) {
    const fix = "Give one of: RUN, --agent NAME, --tenant NAME, --all";
    throw new CofferdamError("run", "say which runs to end", { fix });
  }
}

function select(target: KillTarget): { claim: Claim; info?: RunInfo }[] {
  const { run, agent, tenant } = target;
  checkTarget(target);
  const id = run === undefined ? undefined : findRun(run).id;
  return claims().flatMap((claim) => {
    if (claim.phase !== "running" || claim.id !== (id ?? claim.id) || isAlive(claim.owner) === false) return [];
    const info = readClaim(claim)?.run;
    return info?.agent === (agent ?? info?.agent) && info?.tenant === (tenant ?? info?.tenant) ? [{ claim, info }] : [];
  });
}

function whoOrders(by: string | undefined): string {
  const own = `${describeAccount()} (pid ${process.pid})`;
  return by ? `${by}, for ${own}` : own;
}

export function orderOf({ by, reason, hosted }: KillOptions): KillOrder {
  return {
    by: hosted && by ? by : whoOrders(by?.slice(0, 200)),
    reason: reason?.slice(0, 1000),
    time: new Date().toISOString(),
  };
}

/** Whether the supervisor replied. To a request that it does not know, such as `ping`, it replies with an error. */
function ask(run: string, action: "kill" | "ping", signal: AbortSignal): Promise<boolean> {
  const address = controlAddress(runDirectory(run));
  return new Promise<boolean>((resolve) => {
    const socket = connect({ path: address.path, signal }).on("error", () => {});
    socket.on("data", () => resolve(true)).on("close", () => resolve(false));
    socket.write(encodeFrame(Frame.spawn, 0, Buffer.from(JSON.stringify({ action }))));
  }).finally(address.release);
}

const isHeld = ({ id, owner }: Claim) => claims().some((claim) => claim.id === id && claim.owner === owner);

/** Has the supervisor carry the order out. False if it falls silent first. */
async function leaveToSupervisor(claim: Claim): Promise<boolean> {
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  // Turns are counted, not time, so that our own delays are not held against the supervisor.
  let silent = 0;
  const asking = async () => {
    // A run that has only just been claimed does not listen yet, and one that is ending no longer does.
    while (!over.signal.aborted && isHeld(claim) && !(await ask(claim.id, "kill", over.signal))) await sleep(20);
    return true;
  };
  const listening = async () => {
    for (let turn = 0; silent++ * PING_EVERY_MS < PATIENCE_MS && turn * PING_EVERY_MS < DEADLINE_MS; turn++) {
      void ask(claim.id, "ping", over.signal).then((replied) => {
        if (replied) silent = 0;
      });
      await sleep(PING_EVERY_MS, undefined, { signal: over.signal });
    }
    return !isHeld(claim);
  };
  return Promise.race([asking(), listening()]).finally(() => over.abort());
}

async function finish(claim: Claim): Promise<Pick<Killed, "forced" | "problems">> {
  if (isStopped(claim.owner) || !(await leaveToSupervisor(claim)))
    return { forced: true, problems: await takeOver(claim) };
  // A start that is under way may have processes, which only its end would stop.
  const problems = isHeld(claim) ? await attemptAll([() => destroy(claim)]) : [];
  return { forced: false, problems: [...problems, ...(await reclaimNow(claim.id))] };
}

/**
 * The kill switch. It cuts off every run that matches, then freezes each, revokes its credentials, records what was
 * running and destroys it. Logs and unapplied work are kept. It needs no help from a run's supervisor.
 *
 * @example
 * const killed = await kill({ agent: "fixer" }, { reason: "incident 7" });
 */
export async function kill(target: KillTarget, options: KillOptions = {}): Promise<Killed[]> {
  const runs = select(target)
    .filter(({ info }) => !options.hosted || info?.hosted)
    .map((run) => ({ ...run, problems: [] as string[] }));
  const order = options.relayed ?? orderOf(options);
  for (const { claim, problems } of runs) {
    try {
      placeOrder(claim.id, order);
    } catch (error) {
      problems.push(`the order cannot be written, so a supervisor that wakes will not know of it: ${messageOf(error)}`);
    }
  }
  const { run, agent, tenant } = target;
  // A disk that is full must not stop what follows.
  const unheard = run === undefined ? await attemptAll([() => leaveNotice({ ...order, agent, tenant })]) : [];
  runs[0]?.problems.push(...unheard.map((problem) => `a server's sleeping sandboxes are not reached: ${problem}`));
  if (runs.length === 0) return [];
  const table = new ProcessTable();
  const keepers = runs.flatMap(({ claim }) => table.keepers(claim.id, pidOf(claim.owner) ?? -1));
  // Whoever carries the order out freezes the run again, and reports on that.
  await signalAll("SIGTSTP", keepers).catch(() => {});
  return Promise.all(
    runs.map(async ({ claim, info, problems }) => {
      const outcome = await finish(claim).catch((error) => ({ forced: true, problems: [messageOf(error)] }));
      return { ...info, id: claim.id, ...outcome, problems: [...problems, ...outcome.problems] };
    }),
  );
}
