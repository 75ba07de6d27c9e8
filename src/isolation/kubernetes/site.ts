/**
 * One supervisor's presence in one tenant's namespace: a lease, which owns all that it makes there; the policy that lets
 * its pods reach it; and one watch on them.
 */
import { randomBytes } from "node:crypto";
import type { V1Lease, V1ObjectMeta, V1Pod } from "@kubernetes/client-node";
import { CofferdamError } from "../../errors.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { type Api, hasStatus } from "./api.ts";
import type { Links } from "./links.ts";
import {
  allowPort,
  collectionOf,
  type GROUPS,
  LABELS,
  LEASE_SECONDS,
  lease,
  microTime,
  namespaceOf,
} from "./objects.ts";
import type { Shape } from "./pod-spec.ts";
import { prepareNamespace, reap, widerPolicy } from "./tenancy.ts";
import { WarmPods } from "./warm.ts";
import { Watched } from "./watch.ts";

type Plural = keyof typeof GROUPS;

export interface Surroundings {
  api: Api;
  links: Links;
  settings: KubernetesSettings;
  hasController: boolean;
}

export class Site implements Surroundings {
  readonly id = `site-${randomBytes(8).toString("hex")}`;
  readonly api: Api;
  readonly links: Links;
  readonly settings: KubernetesSettings;
  readonly hasController: boolean;
  readonly namespace: string;
  readonly pods: Watched<V1Pod>;
  readonly warm = new WarmPods(this);
  /** Why no sandbox may run here any more. */
  problem: Error | undefined;
  readonly #tenant: string;
  readonly #done = new Map<string, Promise<void>>();
  #lease: V1Lease | undefined;
  #renewal: NodeJS.Timeout | undefined;

  constructor({ api, links, settings, hasController }: Surroundings, tenant: string) {
    this.api = api;
    this.links = links;
    this.settings = settings;
    this.hasController = hasController;
    this.#tenant = tenant;
    this.namespace = namespaceOf(settings.namespacePrefix, tenant);
    this.pods = new Watched(api, this.path("pods"), `${LABELS.site}=${this.id}`);
  }

  async open(): Promise<void> {
    const { api, id, links, settings } = this;
    await prepareNamespace(api, this.namespace, this.#tenant, settings);
    await reap(api, this.namespace);
    this.#lease = await api.create<V1Lease>(this.path("leases"), lease(id) as unknown as V1Lease);
    this.#renewal = setInterval(() => this.#renew(), (LEASE_SECONDS * 1000) / 4).unref();
    const gateway = { address: links.address, port: links.port, pods: settings.gateway.pods };
    await api.create(this.path("networkpolicies"), allowPort(this.owned(id), { [LABELS.site]: id }, gateway));
    await this.pods.start();
  }

  path(plural: Plural, name?: string): string {
    return collectionOf(this.namespace, plural) + (name ? `/${name}` : "");
  }

  /** For an object that goes when the lease does. */
  owned(name: string, labels: Record<string, string> = {}): V1ObjectMeta {
    const owner = {
      apiVersion: "coordination.k8s.io/v1",
      kind: "Lease",
      name: this.id,
      uid: this.#lease?.metadata?.uid ?? "",
    };
    return { name, labels: { ...LABELS.managed, [LABELS.site]: this.id, ...labels }, ownerReferences: [owner] };
  }

  /** A template gives all of its pods one uid, and on a shared kernel they would use up each other's processes. */
  claims({ tier }: Shape): boolean {
    return this.hasController && this.settings.warm > 0 && tier !== "container";
  }

  /** Does it once for this site, unless it fails. */
  once(key: string, action: () => Promise<void>): Promise<void> {
    const result = this.#done.get(key) ?? action();
    this.#done.set(key, result);
    result.catch(() => this.#done.delete(key));
    return result;
  }

  /** Deletes the objects that `once` made under this name. */
  async forget(name: string, kinds: Plural[]): Promise<void> {
    this.#done.delete(name);
    for (const kind of kinds) await this.api.delete(this.path(kind, name));
  }

  /** The controller would report a missing one only when the start has timed out. */
  async requireRuntimeClass(tier: keyof KubernetesSettings["runtimeClasses"]): Promise<void> {
    const name = this.settings.runtimeClasses[tier];
    await this.once(tier, async () => {
      if (!name || (await this.api.get(`/apis/node.k8s.io/v1/runtimeclasses/${name}`))) return;
      throw new CofferdamError(
        "isolation",
        `the ${tier} tier needs the RuntimeClass "${name}", and this cluster has none`,
        {
          fix: `Install it, or name yours as runtimeClasses.${tier} in the Kubernetes settings.`,
        },
      );
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#renewal);
    await this.warm.close();
    this.pods.close();
    if (this.#lease) await this.api.delete(this.path("leases", this.id));
  }

  async #renew(): Promise<void> {
    try {
      await this.api.patch(this.path("leases", this.id), { spec: { renewTime: microTime() } });
      this.problem ??= await widerPolicy(this.api, this.namespace);
    } catch (error) {
      // An API server that is away may be back before the lease runs out.
      if (hasStatus(error, 404))
        this.problem = new CofferdamError("isolation", "the supervisor's lease ran out, and its pods were reaped");
    }
  }
}
