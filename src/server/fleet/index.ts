/** Every hosted sandbox is reached through here, and only by a caller of its tenant. */
import { formatRule, parseRule } from "../../policy/egress/index.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { Receipt } from "../../sandbox/types.ts";
import { overlay, parseAsk } from "../ceiling/index.ts";
import type { Config } from "../config.ts";
import { conflict, notFound, ServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import type { Metrics } from "../metrics.ts";
import { report } from "../report.ts";
import type { Database } from "../store/tables.ts";
import { Access } from "./access.ts";
import { amend } from "./amend.ts";
import { checkSize, checkTimeout, create, machineOf, type Origin } from "./births.ts";
import { workspacePath } from "./launcher.ts";
import { Lives } from "./lives.ts";
import { killSaved, release, setStill } from "./oversee.ts";
import { type PoolPlan, Pools, planPools } from "./pools.ts";
import { Records, usageOf } from "./records.ts";
import { Snapshots } from "./snapshots.ts";
import { Stranded } from "./stranded.ts";
import type * as T from "./types.ts";
import { heedKills, killAll, mend, parkAll, recover, sweep } from "./upkeep.ts";

export type * from "./types.ts";

const SWEEP_MS = 250;
const SWEEPS_PER_MEND = 20;

export class Fleet {
  /** What replicas that are away have left. */
  readonly stranded: Stranded;
  readonly snapshots: Snapshots;
  readonly #lives: Lives;
  readonly #access: Access;
  readonly #records: Records;
  readonly #pools = new Pools();
  #sweeper: NodeJS.Timeout | undefined;

  constructor(parts: {
    database: Database;
    config: Config;
    templates: T.Templates;
    metrics: Metrics;
    here: T.Whereabouts;
  }) {
    const { database, config, metrics } = parts;
    this.#records = new Records(database, parts.here);
    this.#lives = new Lives(this.#records, parts);
    this.#access = new Access(this.#lives);
    this.snapshots = new Snapshots(this.#lives, this.#access, this.#pools);
    this.stranded = new Stranded(this.#lives);
    metrics.gauge("usage", "What each tenant holds against its quotas.", ["tenant", "quota"], async () => {
      const series = [...config.tenants.keys()].map(async (tenant) =>
        Object.entries(await usageOf(database, tenant)).map(([key, n]): [string[], number] => [[tenant, key], n]),
      );
      return (await Promise.all(series)).flat();
    });
    metrics.gauge("pool_ready", "Sandboxes that wait in a pool.", ["tenant", "template"], async () =>
      this.#pools.sizes(),
    );
    metrics.gauge("queued", "Starts and saves that wait.", [], async () => [[[], this.#lives.launcher.queue.waiting]]);
  }

  async open(): Promise<void> {
    const { config, templates, kills } = this.#lives;
    await recover(this.#lives);
    await this.replacePools(await planPools(config, templates));
    let [heeded, turns] = [0, 0];
    const turn = async () => {
      const { count } = kills;
      if (count !== heeded) await heedKills(this.#lives);
      heeded = count;
      await sweep(this.#lives);
      if (++turns % SWEEPS_PER_MEND === 0) await mend(this.#lives);
    };
    this.#sweeper = setInterval(() => turn().catch((error) => report("cannot see what is due", error)), SWEEP_MS);
  }

  replacePools(plans: PoolPlan[]): Promise<void> {
    return this.#pools.open(plans, this.#lives.launcher);
  }

  get draining(): boolean {
    return this.#lives.launcher.closed;
  }

  /** Starts nothing more, awaits `quiet`, and then pauses every sandbox. */
  async drain(quiet: Promise<unknown>): Promise<void> {
    this.#lives.launcher.closed = true;
    clearInterval(this.#sweeper);
    await Promise.all([this.#pools.close(), quiet]);
    await parkAll(this.#lives);
  }

  /** For a replica that has lost its lease. Every run is cut off before this first waits, and none is saved. */
  async abandon(reason: string): Promise<void> {
    this.#lives.launcher.closed = true;
    clearInterval(this.#sweeper);
    await killAll(this.#lives, reason);
  }

  /** Whose processes are here, whatever the tenant. No route may use it. */
  held(): { id: string; tenant: string }[] {
    return [...this.#lives.held.values()].map(({ id, tenant }) => ({ id, tenant }));
  }

  /** Waits in the queue if it must. A caller who goes away meanwhile leaves nothing behind. */
  async create(caller: Caller, request: T.CreateRequest = {}): Promise<T.Entered> {
    caller.require("run");
    this.#access.spend(caller);
    return create(this.#lives, this.#pools, caller, request, await this.#originOf(caller, request));
  }

  async #originOf(
    caller: Caller,
    { from, filesOnly, continue: earlier }: T.CreateRequest,
  ): Promise<Origin | undefined> {
    if (from !== undefined && earlier !== undefined) throw new ServerError(400, "give a snapshot or a run, not both");
    if (from !== undefined) {
      const snapshot = await this.snapshots.find(caller, from);
      this.#access.requireHere(snapshot, `snapshot ${snapshot.id}`);
      return { ...snapshot, ask: machineOf(snapshot.ask), options: { from: snapshot.id, filesOnly } };
    }
    if (earlier === undefined) return undefined;
    const { id, hosted } = await this.findRun(caller, earlier);
    const { state, workspace, template, inside } = hosted;
    if (state !== "ended") throw conflict(`run ${id} is still live`);
    if (!workspace) throw conflict(`the work of run ${id} is gone`);
    this.#access.requireHere(hosted, `the work of run ${id}`);
    return { workspace, template, data: {}, ask: { workspace: { path: inside } }, options: { continue: id } };
  }

  /** One that has ended is a 404 too, unless `ended` is set. */
  get(caller: Caller, id: string, how?: { ended?: boolean }): Promise<T.Hosted> {
    return this.#access.get(caller, id, how);
  }

  list(caller: Caller, query: T.ListQuery = {}): Promise<T.Page<T.Hosted>> {
    return this.#records.list(caller.tenant.name, query);
  }

  /** The tenant's runs, oldest first. A pooled run is among them only once it has been handed out. */
  runs(caller: Caller) {
    return this.#records.runs(caller.tenant.name);
  }

  /** By its id, a prefix, `last`, or a sandbox's id for its latest run: all among the tenant's own. */
  async findRun(caller: Caller, reference: string): Promise<{ id: string; hosted: T.Hosted }> {
    const found = await this.recordOfRun(caller, reference);
    await this.#lives.here.isHere(caller, found.hosted.home);
    return found;
  }

  /** As `findRun`, for a request that must not depend on the run's replica. */
  async recordOfRun({ tenant }: Caller, reference: string): Promise<{ id: string; hosted: T.Hosted }> {
    const { id, sandbox } = await this.#records.findRun(tenant.name, reference);
    return { id, hosted: await this.#records.get(tenant.name, sandbox) };
  }

  /** The private workspace on the host, which `apply` writes to. No client may learn this path. */
  directoryOf(hosted: T.Hosted): string | undefined {
    const { id, workspace } = hosted;
    if (workspace) this.#access.requireHere(hosted, `the workspace of sandbox ${id}`);
    return workspace ? workspacePath(workspace) : undefined;
  }

  /** Its run, if that is here, without waking it or counting as use. For reading, and for whoever may approve. */
  peek({ id }: T.Hosted): Sandbox | undefined {
    return this.#lives.held.get(id)?.box;
  }

  /** For one that has been entered. A drain then ends it, and does not put it to sleep. */
  attend({ id }: T.Hosted): void {
    const live = this.#lives.held.get(id);
    if (live) live.attended = true;
  }

  /** Stops its processes in place, or lets them go on. A freeze that is not its client's takes `approve` to undo. */
  setStill(caller: Caller, id: string, still: boolean): Promise<void> {
    return this.#access.oversee(caller, id, (hosted) => setStill(this.#lives, caller, hosted, still));
  }

  /** For a kill that names it: ends it though it has no run to kill. Its work is kept. */
  async killSaved(caller: Caller, id: string): Promise<boolean> {
    const found = await this.#records.get(caller.tenant.name, id);
    if (found.home !== this.#lives.here.home) return this.stranded.kill(caller, found);
    return this.#access.oversee(caller, id, (hosted) => killSaved(this.#lives, caller, hosted));
  }

  /** Has an ended sandbox's work discarded, and then gives up its workspace. The role is for the route to check. */
  async release<Result>(caller: Caller, id: string, discard: () => Promise<Result>): Promise<Result> {
    if ((await this.get(caller, id, { ended: true })).home !== this.#lives.here.home) return discard();
    return this.#access.oversee(caller, id, (hosted) => release(this.#lives, hosted, discard));
  }

  /**
   * To run something in it. It does not count as idle until the caller's request has ended.
   *
   * @throws ServerError 409 if it is paused and does not resume by itself.
   */
  async enter(caller: Caller, id: string): Promise<T.Entered> {
    return this.#access.change(caller, id, async (found) => {
      const hosted = await this.#access.awake(caller, found);
      const live = this.#lives.held.get(id);
      if (!live) throw notFound("sandbox", id);
      const leave = () => Object.assign(live, { users: live.users - 1, used: Date.now() });
      live.users++;
      if (caller.signal.aborted) leave();
      else caller.signal.addEventListener("abort", leave, { once: true });
      return { hosted, box: live.box };
    });
  }

  /** A running one keeps its deadline, unless `timeout` gives it a later one. */
  resume(caller: Caller, id: string, how: { timeout?: number; filesOnly?: boolean } = {}) {
    return this.#access.change(caller, id, async (hosted): Promise<{ hosted: T.Hosted; resumed: boolean }> => {
      const timeout = how.timeout === undefined ? undefined : checkTimeout(caller.tenant, how.timeout);
      // To its client, one that the server has put to sleep is running.
      const resumed = hosted.state === "paused" && !(hosted.parked && hosted.deadline > Date.now());
      if (resumed) return { hosted: await this.#access.resume(caller, hosted, { ...how, timeout }), resumed };
      const awake = await this.#access.awake(caller, hosted);
      const isLater = timeout !== undefined && Date.now() + timeout > awake.deadline;
      return { hosted: isLater ? await this.#retime(caller, awake, timeout) : awake, resumed };
    });
  }

  /** It outlives the server. @throws ServerError 409 if it is paused already. */
  pause(caller: Caller, id: string, { keepMemory = true } = {}): Promise<T.Hosted> {
    return this.#access.change(caller, id, async (hosted) => {
      if (hosted.state === "paused" && !hosted.parked) throw conflict(`sandbox ${id} is paused already`);
      await this.#records.requireRoom(caller.tenant, { paused: hosted.parked ? 0 : 1 });
      await this.#lives.requireStorage(caller.tenant);
      return this.#lives.pause(caller.tenant, await this.#access.awake(caller, hosted), { keepMemory });
    });
  }

  #retime({ tenant }: Caller, hosted: T.Hosted, timeout: number): Promise<T.Hosted> {
    const left = hosted.started + tenant.ceiling.limits.timeout - Date.now();
    return this.#lives.retime(hosted, Math.max(1, Math.min(timeout, left)));
  }

  /** From now, in milliseconds. It stops short where that stretch of running would outlast the ceiling's timeout. */
  setTimeout(caller: Caller, id: string, timeout: number): Promise<T.Hosted> {
    return this.#access.change(caller, id, async (hosted) => {
      const checked = checkTimeout(caller.tenant, timeout);
      return this.#retime(caller, await this.#access.awake(caller, hosted), checked);
    });
  }

  /** Merges into `data`. */
  annotate(caller: Caller, id: string, data: Record<string, unknown>): Promise<T.Hosted> {
    return this.#access.change(caller, id, (hosted) => {
      const changed = { ...hosted, data: { ...hosted.data, ...data } };
      checkSize(changed);
      return this.#records.save(changed);
    });
  }

  /** Adds an egress rule that lies within the ceiling. It holds after a pause too. */
  allow(caller: Caller, id: string, rule: string): Promise<T.Hosted> {
    return this.#access.change(caller, id, async (found) => {
      const ask = overlay(found.ask, { egress: { allow: [formatRule(parseRule(rule))] } });
      return amend(this.#lives, caller, await this.#access.awake(caller, found), ask);
    });
  }

  /**
   * Replaces the client's egress rules. A run can only gain plain `allow` rules, so for any other change the sandbox is
   * paused and resumed as a new run: open streams end, and on a tier without memory snapshots, so do its processes.
   */
  setEgress(caller: Caller, id: string, egress: unknown): Promise<T.Hosted> {
    return this.#access.change(caller, id, async (found) => {
      const ask = { ...found.ask, egress: parseAsk({ egress }).egress };
      const resume = (paused: T.Hosted, timeout: number) => this.#access.resume(caller, paused, { timeout });
      return amend(this.#lives, caller, await this.#access.awake(caller, found), ask, resume);
    });
  }

  /** Its work is kept, unless it is `disposable` or `discard` says otherwise. A paused one has no receipt. */
  async end(
    caller: Caller,
    id: string,
    { discard }: { discard?: boolean } = {},
  ): Promise<{ hosted: T.Hosted; receipt?: Receipt }> {
    caller.require("run");
    const found = await this.get(caller, id);
    if (found.home !== this.#lives.here.home && found.state === "paused") {
      const ended = await this.stranded.end(found, "closed", undefined, discard);
      if (ended) return { hosted: ended };
    }
    return this.#access.change(caller, id, async (hosted) => {
      const box = this.peek(hosted);
      // What a tripwire caught is evidence.
      const isEvidence = box?.paused && this.#lives.launcher.tripped.has(box.id);
      const receipt = await this.#lives.letGo(id);
      const { ending = "closed", detail } = receipt ?? {};
      return { hosted: await this.#lives.finish(hosted, ending, detail, isEvidence ? false : discard), receipt };
    });
  }
}
