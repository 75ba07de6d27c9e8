/** Sandboxes that are started ahead of time. Each is handed out once, and never comes back. */
import { CofferdamError, messageOf } from "../../errors.ts";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Config } from "../config.ts";
import { report } from "../report.ts";
import { type Launcher, newId, type Plan, plan, policyOf, removeWorkspace } from "./launcher.ts";
import type { Templates } from "./types.ts";

/** A start keeps the process busy, so it waits until whoever took the last one has had a first answer. */
const REFILL_AFTER_MS = 50;
const RETRY_MS = { first: 1000, most: 60_000 };

interface Warm {
  box: Sandbox;
  workspace: string;
}

/** Only a request for the very same policy is served, so identity, egress and credentials are what it asked for. */
const signatureOf = ({ template, policy, inside }: Plan) => JSON.stringify([template.name, policy, inside]);

class Pool {
  readonly ready = new Set<Warm>();
  readonly signature: string;
  readonly plan: Plan;
  readonly #launcher: Launcher;
  #size: number;
  #filling: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #retry = RETRY_MS.first;

  constructor(plan: Plan, size: number, launcher: Launcher) {
    this.plan = plan;
    this.signature = signatureOf(plan);
    this.#size = size;
    this.#launcher = launcher;
    this.#later(0);
  }

  take(): Warm | undefined {
    const warm = [...this.ready].find(({ box }) => !box[GATE].isOver() && !box.paused);
    if (warm) this.ready.delete(warm);
    this.#later(REFILL_AFTER_MS);
    return warm;
  }

  #later(delay: number): void {
    if (this.#timer || this.#filling || this.ready.size >= this.#size) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#filling = this.#addOne().then((next) => {
        this.#filling = undefined;
        this.#later(next);
      });
    }, delay);
  }

  /** Gives how long to wait before the next. */
  async #addOne(): Promise<number> {
    if (this.#launcher.isFull || this.#launcher.queue.waiting > 0) return RETRY_MS.first;
    const workspace = newId();
    try {
      const warm = { box: await this.#launcher.start(this.plan, { workspace }), workspace };
      this.ready.add(warm);
      void warm.box.ended.then(() => this.#drop(warm));
      this.#retry = RETRY_MS.first;
      return 0;
    } catch (error) {
      const { tenant, template } = this.plan;
      if (this.#size > 0) report(`cannot fill the pool of ${template.name} for ${tenant.name}`, error);
      await removeWorkspace(workspace).catch(() => {});
      this.#retry = Math.min(this.#retry * 2, RETRY_MS.most);
      return this.#retry;
    }
  }

  async #drop(warm: Warm): Promise<void> {
    if (!this.ready.delete(warm)) return;
    this.#later(RETRY_MS.first);
    await warm.box
      .discard()
      .then(() => removeWorkspace(warm.workspace))
      .catch((error) => report(`cannot clean up after run ${warm.box.id}`, error));
  }

  async close(): Promise<void> {
    this.#size = 0;
    clearTimeout(this.#timer);
    await this.#filling;
    await Promise.all([...this.ready].map((warm) => this.#drop(warm)));
  }
}

export interface PoolPlan {
  plan: Plan;
  size: number;
}

/** @throws CofferdamError for a pool that could never be filled. */
export function planPools({ tenants }: Config, templates: Templates): Promise<PoolPlan[]> {
  const plans = [...tenants.values()].flatMap((tenant) =>
    Object.entries(tenant.pools).map(async ([name, size]) => {
      try {
        const planned = plan(tenant, await templates.find(tenant, name), {});
        policyOf(planned, name);
        return { size, plan: planned };
      } catch (cause) {
        throw new CofferdamError("policy", `tenants.${tenant.name}.pools.${name}: ${messageOf(cause)}`, { cause });
      }
    }),
  );
  return Promise.all(plans);
}

export class Pools {
  readonly #pools: Pool[] = [];

  /** Replaces every pool. */
  async open(wanted: PoolPlan[], launcher: Launcher): Promise<void> {
    await this.close();
    if (!launcher.closed) this.#pools.push(...wanted.map(({ plan, size }) => new Pool(plan, size, launcher)));
  }

  take(plan: Plan): Warm | undefined {
    const signature = signatureOf(plan);
    return this.#pools.find((pool) => pool.signature === signature)?.take();
  }

  sizes(): [string[], number][] {
    return this.#pools.map(({ plan, ready }) => [[plan.tenant.name, plan.template.name], ready.size]);
  }

  async close(): Promise<void> {
    await Promise.all(this.#pools.splice(0).map((pool) => pool.close()));
  }
}
