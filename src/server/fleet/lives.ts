/** A hosted sandbox's passages between states. Whoever calls one of these holds that sandbox's turn. */
import { GATE, Sandbox } from "../../sandbox/sandbox.ts";
import type { Ending, Receipt } from "../../sandbox/types.ts";
import { findSnapshot } from "../../state/snapshots/store.ts";
import { Workspace } from "../../state/workspace/index.ts";
import type { Config } from "../config.ts";
import { ServerError } from "../errors.ts";
import type { Metrics } from "../metrics.ts";
import { report } from "../report.ts";
import type { Tenant } from "../tenants.ts";
import { Kills } from "./kills.ts";
import { Launcher, LONGEST_TIMEOUT, plan, removeWorkspace, TIME_TO_PAUSE_MS } from "./launcher.ts";
import { Turns } from "./queue.ts";
import type { Records } from "./records.ts";
import { leftBy, workOf } from "./storage.ts";
import type { Hosted, Templates, Whereabouts } from "./types.ts";

/** How often an ended sandbox is looked at, to see whether its work and logs are gone. */
export const LOOK_AGAIN_MS = 3_600_000;

/** A sandbox whose processes are in this process's care. */
export interface Live {
  id: string;
  tenant: string;
  box: Sandbox;
  /** Open requests. */
  users: number;
  used: number;
  /** Its client has stopped its processes in place. */
  stilled?: boolean;
  /** It ends with its client's session, so nobody would come to wake it. */
  attended?: boolean;
}

export const isDisposedOf = ({ disposable }: Hosted, ending: Ending) =>
  disposable && (ending === "closed" || ending === "timeout");

export const asEnded = (hosted: Hosted, ending: Ending, detail?: string): Hosted => ({
  ...hosted,
  ...{ state: "ended", owner: null, snapshot: null, parked: undefined, stranded: undefined },
  ...{ ending, detail, ended: Date.now() },
  // A client's variables may hold its secrets.
  ...{ ask: { ...hosted.ask, env: undefined }, data: {} },
});

export class Lives {
  readonly owner: string;
  readonly here: Whereabouts;
  readonly held = new Map<string, Live>();
  readonly turns = new Turns();
  readonly kills = new Kills();
  readonly launcher: Launcher;
  readonly records: Records;
  readonly config: Config;
  readonly templates: Templates;
  readonly metrics: Metrics;

  constructor(records: Records, parts: { config: Config; templates: Templates; metrics: Metrics; here: Whereabouts }) {
    this.here = parts.here;
    this.owner = parts.here.owner;
    this.records = records;
    this.config = parts.config;
    this.templates = parts.templates;
    this.metrics = parts.metrics;
    this.launcher = new Launcher(parts.config);
  }

  /** For what the server does by itself, where there is no client to tell of a failure. */
  async tend({ id, tenant }: Pick<Hosted, "id" | "tenant">, action: (hosted: Hosted) => Promise<unknown>) {
    await this.turns
      .take(id, async () => action(await this.records.get(tenant, id)))
      .catch((error) => error?.status === 404 || report(`cannot look after sandbox ${id}`, error));
  }

  /** Makes `box` the sandbox's run. */
  async attach(hosted: Hosted, box: Sandbox, by: string): Promise<Hosted> {
    const { id, tenant } = hosted;
    await this.records.addRun(box.id, hosted);
    box[GATE].record({ type: "policy", action: "assign", parent: 1, target: id, by });
    const running = { state: "running", run: box.id, started: Date.now(), snapshot: null, stored: 0 } as const;
    const attached = await this.retime({ ...hosted, ...running, parked: undefined }, hosted.timeout, box);
    const live = { id, tenant, box, users: 0, used: Date.now() };
    this.held.set(id, live);
    void box.ended.then(() => this.tend(live, (current) => this.#settle(current)));
    return attached;
  }

  /** Takes note of a run that has ended other than through the fleet. */
  async #settle(hosted: Hosted): Promise<Hosted> {
    if (!this.held.get(hosted.id)?.box[GATE].isOver()) return hosted;
    const { ending = "failed", detail } = (await this.letGo(hosted.id)) ?? {};
    // A frozen one has its snapshot to go on from, but not after the kill switch or a tripwire.
    const survives = hosted.state === "paused" && ["timeout", "failed"].includes(ending);
    return survives ? this.records.save({ ...hosted, owner: null }) : this.finish(hosted, ending, detail);
  }

  /** Brings the record up to date with whatever has ended the sandbox. */
  async current(found: Hosted): Promise<Hosted> {
    const hosted = await this.#settle(found);
    const killed = this.kills.against(hosted);
    if (!killed) return hosted;
    await this.letGo(hosted.id);
    return this.finish(hosted, "killed", killed);
  }

  /** Work is applied and discarded without the fleet, so what is kept is measured again before a refusal. */
  async requireStorage(tenant: Tenant): Promise<void> {
    const require = () => this.records.requireRoom(tenant, { storage: 1 });
    await require().catch(async () => {
      for (const hosted of await this.records.withRemains(tenant.name)) {
        if (hosted.run && Workspace.exists(workOf(hosted.run))) continue;
        await this.tend(hosted, async (current) => this.records.save({ ...current, stored: await leftBy(current) }));
      }
      await require();
    });
  }

  retime(hosted: Hosted, timeout: number, box = this.held.get(hosted.id)?.box): Promise<Hosted> {
    const deadline = Date.now() + timeout;
    const pauses = hosted.onTimeout === "pause";
    box?.[GATE].setTimeout(Math.min(timeout + (pauses ? TIME_TO_PAUSE_MS : 0), LONGEST_TIMEOUT));
    return this.records.save({ ...hosted, timeout, deadline, due: pauses || !box ? deadline : null });
  }

  /** A copy of a frozen run would go on where the original may not. */
  requireUnfrozen({ id, state }: Hosted): void {
    const { box, stilled } = this.held.get(id) ?? {};
    if (!box?.paused || ((state === "paused" || stilled) && !this.launcher.tripped.has(box.id))) return;
    const fix = `Whoever may approve can let it go on, or on the server: cofferdam resume ${box.id}`;
    throw new ServerError(409, `sandbox ${id} was frozen by a tripwire or an operator\n  ${fix}`, { kind: "run" });
  }

  async pause(tenant: Tenant, hosted: Hosted, how: { keepMemory?: boolean; parked?: boolean }): Promise<Hosted> {
    const { keepMemory = true, parked } = how;
    const box = this.held.get(hosted.id)?.box;
    if (!box) throw new ServerError(409, `sandbox ${hosted.id} is not running`, { kind: "run" });
    this.requireUnfrozen(hosted);
    const due = parked && hosted.onTimeout === "kill" ? hosted.deadline : Date.now() + tenant.keepPaused;
    // Where memory cannot be saved, the processes stay, frozen, and the snapshot is for the case of a restart.
    const stays = keepMemory && box.capabilities.snapshots === "files";
    this.launcher.tripped.delete(box.id);
    // Nothing may be written after the snapshot, since that would be lost.
    await box.pause();
    let snapshot: string | undefined;
    let paused: Hosted;
    try {
      const expires = Math.min(Math.max(due - Date.now(), 0) + LOOK_AGAIN_MS, 365 * 86_400_000);
      const saved = await this.launcher.queue.run(tenant.name, () => box.snapshot({ expires, filesOnly: !keepMemory }));
      snapshot = saved.id;
      // What the server parks was within the quota as it ran, and must not be lost to another.
      const taking = parked ? undefined : { tenant, more: { paused: 1, storage: saved.size } };
      const owner = stays ? this.owner : null;
      const changes = { state: "paused", owner, snapshot, stored: saved.size, due, parked } as const;
      paused = await this.records.save({ ...hosted, ...changes }, taking);
    } catch (error) {
      if (snapshot) await Sandbox.removeSnapshot(snapshot);
      if (!this.launcher.tripped.has(box.id)) await box.resume().catch(() => {});
      throw error;
    }
    if (stays) box[GATE].setTimeout(Math.min(Math.max(due - Date.now(), 1), LONGEST_TIMEOUT));
    else await this.letGo(hosted.id);
    return paused;
  }

  async letGo(id: string): Promise<Receipt | undefined> {
    const live = this.held.get(id);
    this.held.delete(id);
    return live?.box.close();
  }

  /** What was asked for is held to the ceiling as that is now. */
  async resume(tenant: Tenant, hosted: Hosted, how: { by: string; filesOnly?: boolean; signal?: AbortSignal }) {
    const { id, workspace, snapshot: from, run, timeout } = hosted;
    if (!from || !workspace) throw new ServerError(409, `sandbox ${id} is not paused`, { kind: "run" });
    this.launcher.requireOpen();
    this.requireUnfrozen(hosted);
    const planned = plan(tenant, await this.templates.find(tenant, hosted.template), hosted.ask);
    const frozen = this.held.get(id);
    let resumed: Hosted;
    if (frozen && !how.filesOnly) {
      await frozen.box.resume();
      frozen.used = Date.now();
      const running = { state: "running", started: Date.now(), snapshot: null, stored: 0, parked: undefined } as const;
      resumed = await this.retime({ ...hosted, ...running }, timeout);
    } else {
      await this.letGo(id);
      const taking = hosted.owner ? undefined : { tenant, more: { running: 1, memory: hosted.memory } };
      const stored = await this.records.get(tenant.name, id);
      await this.records.save({ ...stored, owner: this.owner }, taking);
      let box: Sandbox | undefined;
      try {
        const { image } = findSnapshot(from, tenant.name).snapshot;
        const options = { from, filesOnly: how.filesOnly };
        box = await this.launcher.start(planned, { workspace, image, options, signal: how.signal });
        resumed = await this.attach({ ...hosted, owner: this.owner }, box, how.by);
      } catch (error) {
        await box?.discard();
        await this.records.save({ ...stored, owner: null });
        throw error;
      }
      // The new run has taken that work over.
      if (run) await Workspace.discard(workOf(run));
    }
    await Sandbox.removeSnapshot(from);
    return resumed;
  }

  /** Records the end of a sandbox in which nothing runs any more. */
  async finish(hosted: Hosted, ending: Ending, detail?: string, discard?: boolean): Promise<Hosted> {
    const { tenant, run, snapshot, disposable } = hosted;
    if (run && (discard ?? isDisposedOf(hosted, ending))) await Workspace.discard(workOf(run));
    const keep = Math.min(this.config.tenants.get(tenant)?.keepWork ?? Infinity, LOOK_AGAIN_MS);
    const kept = { stored: await leftBy(hosted), due: Date.now() + keep };
    const ended = await this.records.save({ ...asEnded(hosted, ending, detail), ...kept });
    if (hosted.state !== "ended") this.metrics.endings.inc({ tenant, ending });
    if (snapshot) await Sandbox.removeSnapshot(snapshot).catch(() => {});
    // What was uploaded or applied lies in the workspace itself, and a client may yet ask for it.
    return disposable && !(run && Workspace.exists(workOf(run))) ? this.giveUpWorkspace(ended) : ended;
  }

  async giveUpWorkspace(hosted: Hosted): Promise<Hosted> {
    const saved = await this.records.save({ ...hosted, workspace: null, stored: 0 });
    await this.collect(hosted.workspace);
    return saved;
  }

  /** Removes a workspace that no sandbox or snapshot has any more. */
  async collect(workspace: string | null): Promise<void> {
    if (workspace && !(await this.records.usesWorkspace(workspace))) await removeWorkspace(workspace);
  }
}
