/** What the sandboxes of one process share, for each set of settings. None of it keeps the process alive. */
import { CofferdamError } from "../../errors.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { usesController } from "./agent-sandbox.ts";
import { Api } from "./api.ts";
import { Links } from "./links.ts";
import { LEASE_SECONDS } from "./objects.ts";
import { Site, type Surroundings } from "./site.ts";
import { reap } from "./tenancy.ts";

/** How long warm pods wait for a tenant that has no sandbox. */
const IDLE_MS = 600_000;

interface Held {
  site: Site;
  opened: Promise<void>;
  users: number;
  idle?: NodeJS.Timeout;
}

const clusters = new Map<string, Promise<Cluster>>();

export class Cluster {
  readonly #surroundings: Surroundings;
  readonly #sites = new Map<string, Held>();
  /** Every one that it has had a site in. */
  readonly #namespaces = new Set<string>();

  private constructor(surroundings: Surroundings) {
    this.#surroundings = surroundings;
    // What fails now is tried again, by this supervisor or another.
    const reapAll = () => Promise.allSettled([...this.#namespaces].map((name) => reap(surroundings.api, name)));
    setInterval(reapAll, LEASE_SECONDS * 1000).unref();
  }

  static for(settings: KubernetesSettings): Promise<Cluster> {
    const key = JSON.stringify(settings);
    if (!process.listeners("beforeExit").includes(releaseWarmPods)) process.on("beforeExit", releaseWarmPods);
    const cluster = clusters.get(key) ?? Cluster.#connect(settings);
    clusters.set(key, cluster);
    cluster.catch(() => clusters.delete(key));
    return cluster;
  }

  static async #connect(settings: KubernetesSettings): Promise<Cluster> {
    const api = new Api(settings);
    // Any call shows the address from which the cluster is reached.
    const [hasController] = await Promise.all([usesController(api, settings), api.get("/version")]);
    const address = settings.gateway.address ?? api.localAddress ?? "";
    if (/^(127\.|::1?$|0\.0\.0\.0$|$)/.test(address)) {
      throw new CofferdamError("isolation", `pods cannot reach a gateway at ${address}`, {
        fix: "Set gateway.address in the Kubernetes settings to an address of this machine's that they can.",
      });
    }
    const links = await Links.open(address, settings.gateway);
    return new Cluster({ api, links, settings, hasController });
  }

  /** A site lasts while it has a user, or warm pods that may soon get one. */
  async enter(tenant: string): Promise<{ site: Site; leave(): Promise<void> }> {
    const held = this.#hold(tenant);
    clearTimeout(held.idle);
    held.users++;
    const leave = async (mayStay = true) => {
      if (--held.users > 0) return;
      const stays = mayStay && held.site.settings.warm > 0 && !held.site.problem;
      if (stays) held.idle = setTimeout(() => this.#close(tenant, held), IDLE_MS).unref();
      else await this.#close(tenant, held);
    };
    await held.opened.catch(async (error) => {
      await leave(false);
      throw error;
    });
    return { site: held.site, leave };
  }

  async closeIdle(): Promise<void> {
    await Promise.all([...this.#sites].map(([tenant, held]) => held.users === 0 && this.#close(tenant, held)));
  }

  #hold(tenant: string): Held {
    const known = this.#sites.get(tenant);
    if (known && !known.site.problem) return known;
    const site = new Site(this.#surroundings, tenant);
    const held = { site, opened: site.open(), users: 0 };
    this.#sites.set(tenant, held);
    this.#namespaces.add(site.namespace);
    return held;
  }

  async #close(tenant: string, held: Held): Promise<void> {
    clearTimeout(held.idle);
    if (this.#sites.get(tenant) === held) this.#sites.delete(tenant);
    // A lease that cannot be deleted runs out.
    await held.site.close().catch(() => {});
  }
}

/** Removes the warm pods of tenants that have no sandbox. It runs by itself when the process has nothing left to do. */
export async function releaseWarmPods(): Promise<void> {
  await Promise.allSettled([...clusters.values()].map(async (cluster) => (await cluster).closeIdle()));
}
