/** Pods that wait with their stream open, so that they too die with the supervisor. Each is handed out once. */
import { requireConfined } from "./canary.ts";
import { Pod } from "./pod.ts";
import type { Shape } from "./pod-spec.ts";
import { failureOf } from "./reasons.ts";
import type { Site } from "./site.ts";

/** Warm pods count against the tenant's quota, and a client chooses the shapes. */
const MOST_SHAPES = 4;

interface Pool {
  starting: Set<Pod>;
  ready: Set<Pod>;
  /** Takes down a pool that is the controller's. */
  retire?(): Promise<void>;
}

/** Whatever cannot be removed now goes with the site's lease. */
const discard = (pod: Pod) => pod.remove(true).catch(() => {});

export class WarmPods {
  readonly #site: Site;
  /** The last used is last. */
  readonly #pools = new Map<string, Pool>();

  constructor(site: Site) {
    this.#site = site;
  }

  take(shape: Shape): Pod | undefined {
    const ready = this.#pools.get(JSON.stringify(shape))?.ready;
    const pod = [...(ready ?? [])].find(({ state, session }) => session.isOpen && !failureOf(state));
    if (pod) ready?.delete(pod);
    pod?.session.setIdle(false);
    return pod;
  }

  /** Notes that a shape is in use. */
  touch(shape: Shape, retire?: Pool["retire"]): Pool {
    const key = JSON.stringify(shape);
    const pool = this.#pools.get(key) ?? { starting: new Set(), ready: new Set(), retire };
    this.#pools.delete(key);
    this.#pools.set(key, pool);
    for (const oldest of [...this.#pools.keys()].slice(0, -MOST_SHAPES)) void this.#drop(oldest);
    return pool;
  }

  /** One that fails is not made again until the next sandbox asks, which then meets the cause itself. */
  refill(shape: Shape): void {
    if (this.#site.claims(shape) || this.#site.settings.warm === 0) return;
    const pool = this.touch(shape);
    while (pool.starting.size + pool.ready.size < this.#site.settings.warm)
      void this.#add(pool, new Pod(this.#site, shape));
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.keys()].map((key) => this.#drop(key)));
  }

  async #add({ starting, ready }: Pool, pod: Pod): Promise<void> {
    starting.add(pod);
    try {
      await pod.start();
      await requireConfined(pod);
    } catch {
      if (starting.delete(pod)) await discard(pod);
      return;
    }
    if (!starting.delete(pod)) return;
    ready.add(pod);
    pod.session.setIdle(true);
    pod.session.closed.then(() => void (ready.delete(pod) && discard(pod)));
  }

  async #drop(key: string): Promise<void> {
    const { starting, ready, retire } = this.#pools.get(key) as Pool;
    const pods = [...starting, ...ready];
    this.#pools.delete(key);
    starting.clear();
    ready.clear();
    await Promise.all([...pods.map(discard), retire?.().catch(() => {})]);
  }
}
