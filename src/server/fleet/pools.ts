/** Sandboxes that are started ahead of time. Each is handed out once, and never comes back. */
import { CofferdamError, messageOf } from "../../errors.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { Stock } from "../../sandbox/stock.ts";
import type { Config } from "../config.ts";
import { report } from "../report.ts";
import { type Launcher, newId, type Plan, plan, policyOf, removeWorkspace } from "./launcher.ts";
import type { Templates } from "./types.ts";

interface Warm {
  box: Sandbox;
  workspace: string;
}

/** Only a request for the very same policy is served, so identity, egress and credentials are what it asked for. */
const signatureOf = ({ template, policy, inside }: Plan) => JSON.stringify([template.name, policy, inside]);

function stockFor({ plan, size }: PoolPlan, launcher: Launcher): Stock<Warm> {
  async function start(): Promise<Warm> {
    const workspace = newId();
    try {
      return { box: await launcher.start(plan, { workspace }), workspace };
    } catch (error) {
      await removeWorkspace(workspace).catch(() => {});
      throw error;
    }
  }
  return new Stock(size, {
    start: () => (launcher.isFull || launcher.queue.waiting > 0 ? undefined : start()),
    remove: ({ box, workspace }) =>
      box
        .discard()
        .then(() => removeWorkspace(workspace))
        .catch((error) => report(`cannot clean up after run ${box.id}`, error)),
    failed: (error) => report(`cannot fill the pool of ${plan.template.name} for ${plan.tenant.name}`, error),
  });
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
  readonly #pools: { plan: Plan; signature: string; stock: Stock<Warm> }[] = [];

  /** Replaces every pool. */
  async open(wanted: PoolPlan[], launcher: Launcher): Promise<void> {
    await this.close();
    for (const pool of launcher.closed ? [] : wanted) {
      this.#pools.push({ plan: pool.plan, signature: signatureOf(pool.plan), stock: stockFor(pool, launcher) });
    }
  }

  take(plan: Plan): Warm | undefined {
    const signature = signatureOf(plan);
    return this.#pools.find((pool) => pool.signature === signature)?.stock.take();
  }

  sizes(): [string[], number][] {
    return this.#pools.map(({ plan, stock }) => [[plan.tenant.name, plan.template.name], stock.ready]);
  }

  async close(): Promise<void> {
    await Promise.all(this.#pools.splice(0).map(({ stock }) => stock.close()));
  }
}
