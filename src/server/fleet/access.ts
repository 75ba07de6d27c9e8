/** What stands between a caller and a sandbox: its tenant, its replica, its turn, and waking it. */
import { conflict, notFound } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { Rates } from "../rates.ts";
import { checkTimeout } from "./births.ts";
import type { Lives } from "./lives.ts";
import { onItsDisk } from "./stranded.ts";
import type * as T from "./types.ts";

export class Access {
  readonly #lives: Lives;
  readonly #starts = new Rates("starts a minute", 60_000);

  constructor(lives: Lives) {
    this.#lives = lives;
  }

  async get(caller: Caller, id: string, { ended = false } = {}): Promise<T.Hosted> {
    const hosted = await this.#lives.records.get(caller.tenant.name, id);
    if (hosted.state === "starting" || (hosted.state === "ended" && !ended)) throw notFound("sandbox", id);
    await this.#lives.here.isHere(caller, hosted.home);
    return hosted;
  }

  requireHere({ home }: { home: string }, what: string): void {
    if (home !== this.#lives.here.home) throw onItsDisk(what, home);
  }

  /** Counts one start against the tenant's rate. */
  spend({ tenant }: Caller): void {
    this.#starts.take(tenant.name, tenant.rate.startsPerMinute);
  }

  /** In the sandbox's turn, for a caller who may run. */
  async change<Result>(caller: Caller, id: string, action: (hosted: T.Hosted) => Promise<Result>): Promise<Result> {
    caller.require("run");
    // Not even the wait for its turn may tell another tenant that a sandbox exists.
    this.requireHere(await this.get(caller, id), `sandbox ${id}`);
    return this.#lives.turns.take(id, async () => {
      const hosted = await this.#lives.current(await this.get(caller, id));
      if (hosted.state === "ended") throw notFound("sandbox", id);
      return action(hosted);
    });
  }

  /** As `change`, but `action` checks the role, and is given an ended sandbox too. */
  async oversee<Result>(caller: Caller, id: string, action: (hosted: T.Hosted) => Promise<Result>): Promise<Result> {
    const find = () => this.get(caller, id, { ended: true });
    this.requireHere(await find(), `sandbox ${id}`);
    return this.#lives.turns.take(id, async () => action(await this.#lives.current(await find())));
  }

  async awake(caller: Caller, hosted: T.Hosted): Promise<T.Hosted> {
    if (hosted.state === "running") return hosted;
    const left = hosted.deadline - Date.now();
    if (hosted.parked && left > 0) return this.resume(caller, hosted, { timeout: left });
    if (hosted.autoResume) return this.resume(caller, hosted, {});
    throw conflict(`sandbox ${hosted.id} is paused; resume it first`);
  }

  async resume(caller: Caller, hosted: T.Hosted, how: { timeout?: number; filesOnly?: boolean }): Promise<T.Hosted> {
    const { tenant, label: by, signal } = caller;
    this.spend(caller);
    const timeout = Math.min(how.timeout ?? hosted.timeout, checkTimeout(tenant, Infinity));
    return this.#lives.resume(tenant, { ...hosted, timeout }, { by, signal, filesOnly: how.filesOnly });
  }
}
