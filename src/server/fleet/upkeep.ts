/** What the fleet does unasked: recovery after a crash, timeouts, idle pauses, expiry, and the drain. */
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { placeOrder } from "../../sandbox/containment/kill-order.ts";
import { attemptAll, disownHosted, reclaim } from "../../sandbox/runs/reclaim.ts";
import { liveRuns, runDirectory } from "../../sandbox/runs/runs.ts";
import { GATE } from "../../sandbox/sandbox.ts";
import { Workspace } from "../../state/workspace/index.ts";
import { report } from "../report.ts";
import { workspaceIds } from "./launcher.ts";
import { type Lives, LOOK_AGAIN_MS } from "./lives.ts";
import { workOf } from "./storage.ts";
import { takeBack } from "./stranded.ts";
import type { Hosted } from "./types.ts";

/** For revoking credentials, and fetching the work of pods. */
const TIME_TO_END_MS = 10_000;

/** Call with the server's lock held, which shows that every other owner in this state directory is dead. */
export async function recover(lives: Lives): Promise<void> {
  disownHosted();
  for (const warning of await reclaim()) report(warning);
  for (const hosted of await lives.records.ownedByOthers(lives.owner)) {
    await disown(lives, hosted, "the server stopped while it ran");
  }
  for (const workspace of workspaceIds()) await lives.collect(workspace);
}

/** For a record that has an owner and no processes. */
async function disown(lives: Lives, hosted: Hosted, why: string): Promise<void> {
  if (hosted.state === "paused") await lives.records.save({ ...hosted, owner: null });
  else if (hosted.state === "starting") await lives.records.forget(hosted);
  else await lives.finish(hosted, "failed", why);
}

/** A sandbox whose end the database did not take would count against its tenant's quota until the next start. */
export async function mend(lives: Lives): Promise<void> {
  for (const owned of await lives.records.ownedBy(lives.owner)) {
    if (lives.turns.has(owned.id) || lives.held.get(owned.id)?.box[GATE].isOver() === false) continue;
    void lives.tend(owned, async (found) => {
      const hosted = await lives.current(found);
      if (hosted.owner !== lives.owner || lives.held.has(hosted.id)) return;
      await disown(lives, hosted, "it ended while the database did not answer; its log says why");
      await lives.collect(hosted.workspace);
    });
  }
}

async function pauseOrEnd(lives: Lives, hosted: Hosted, parked: boolean): Promise<void> {
  const tenant = lives.config.tenants.get(hosted.tenant);
  if (lives.held.get(hosted.id)?.box.capabilities.snapshots === "none") {
    await lives.letGo(hosted.id);
    const why = parked ? "its server stopped" : "its time ran out";
    await lives.finish(
      hosted,
      parked ? "failed" : "timeout",
      `${why}, and a pod cannot be paused; its work is kept`,
      false,
    );
    return;
  }
  try {
    if (!tenant) throw new Error("its tenant has been removed");
    await lives.pause(tenant, hosted, { keepMemory: parked || hosted.keepMemory, parked });
  } catch (error) {
    if ((await lives.current(hosted)).state === "ended") return;
    report(`sandbox ${hosted.id} is ended, since it cannot be paused`, error);
    await lives.letGo(hosted.id);
    await lives.finish(hosted, "failed", "it could not be paused, so it was ended, and its work is kept");
  }
}

async function tidyEnded(lives: Lives, hosted: Hosted): Promise<void> {
  const { tenant, id, run, ended = 0 } = hosted;
  const until = ended + (lives.config.tenants.get(tenant)?.keepWork ?? Infinity);
  const isOver = until <= Date.now();
  if (run && isOver) await Workspace.discard(workOf(run));
  const runs = await lives.records.runs(tenant, id);
  const later = { ...hosted, due: Math.min(Date.now() + 24 * LOOK_AGAIN_MS, isOver ? Infinity : until) };
  if (runs.some((each) => existsSync(runDirectory(each.id)))) {
    await (isOver ? lives.giveUpWorkspace(later) : lives.records.save(later));
  } else {
    // Its logs have been pruned.
    await lives.records.forget(hosted);
    await lives.collect(hosted.workspace);
  }
}

async function whenDue(lives: Lives, hosted: Hosted): Promise<void> {
  const { state, due, parked } = hosted;
  if (due === null || due > Date.now()) return;
  if (state === "running") return pauseOrEnd(lives, hosted, false);
  if (hosted.stranded) return takeBack(lives, hosted);
  if (state === "ended") return tidyEnded(lives, hosted);
  await lives.letGo(hosted.id);
  await lives.finish(hosted, "timeout", parked ? "its time ran out" : "it was paused for as long as is allowed");
}

export async function heedKills(lives: Lives): Promise<void> {
  for (const hosted of await lives.records.paused()) {
    if (lives.kills.against(hosted)) void lives.tend(hosted, (current) => lives.current(current));
  }
}

/** Starts what is due, and waits for none of it. */
export async function sweep(lives: Lives): Promise<void> {
  for (const hosted of await lives.records.due()) {
    const isOurs = (hosted.owner ?? lives.owner) === lives.owner;
    if (isOurs && !lives.turns.has(hosted.id)) void lives.tend(hosted, (current) => whenDue(lives, current));
  }
  for (const live of lives.held.values()) {
    const tenant = lives.config.tenants.get(live.tenant);
    const isIdle = () =>
      live.users === 0 && Date.now() - live.used > (tenant?.idle ?? Infinity) && live.box.approvals().length === 0;
    if (!tenant) void live.box.close();
    else if (live.box.capabilities.snapshots === "none") continue;
    else if (!live.box.paused && isIdle() && !lives.turns.has(live.id)) {
      void lives.tend(live, async (hosted) => {
        if (hosted.state !== "running" || !isIdle()) return;
        // If it fails, the sandbox runs on, and this is tried again after another idle time.
        live.used = Date.now();
        await lives.pause(tenant, hosted, { parked: true });
      });
    }
  }
  for (const { id, workspace } of await lives.records.expiredSnapshots()) {
    await lives.records.forgetSnapshot(id);
    await lives.collect(workspace);
  }
}

/** Saves every sandbox, for the next server to resume at its first use. */
export async function parkAll(lives: Lives): Promise<void> {
  await lives.turns.settled();
  const park = async (hosted: Hosted) => {
    const { tenant, id, state } = await lives.current(hosted);
    const ends = state === "running" && lives.held.get(id)?.attended;
    if (state === "running" && !ends) await pauseOrEnd(lives, hosted, true);
    await lives.letGo(id);
    if (ends) await lives.finish(hosted, "failed", "the server was shut down");
    await lives.records.save({ ...(await lives.records.get(tenant, id)), owner: null });
  };
  await Promise.all([...lives.held.values()].map((live) => lives.tend(live, park)));
  await lives.turns.settled();
}

/** Pooled and starting runs too. */
export async function killAll(lives: Lives, reason: string): Promise<void> {
  const own = () => liveRuns().filter(({ pid }) => pid === process.pid);
  const order = { by: "its server", reason, time: new Date().toISOString() };
  for (const { id } of own()) void attemptAll([() => placeOrder(id, order)]);
  // Looking for the order carries it out.
  for (const { box } of lives.held.values()) if (!box[GATE].isOver()) void box.close();
  for (const began = performance.now(); own().length > 0 && performance.now() - began < TIME_TO_END_MS; )
    await sleep(50);
}
