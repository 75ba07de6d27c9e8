/** A tenant's namespace, which supervisors share and which outlasts them; and what they leave when they die. */
import { setTimeout as sleep } from "node:timers/promises";
import type { V1Lease, V1Namespace, V1NetworkPolicy, V1ResourceQuota } from "@kubernetes/client-node";
import { CofferdamError } from "../../errors.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { type Api, hasStatus } from "./api.ts";
import * as objects from "./objects.ts";

const { collectionOf, GROUPS, LABELS, MANAGED_SELECTOR } = objects;
const NAMESPACES = "/api/v1/namespaces";
const QUOTA_MS = 15_000;

/** A quota holds only once its controller has counted. */
async function requireQuota(api: Api, namespace: string, settings: KubernetesSettings): Promise<void> {
  const collection = collectionOf(namespace, "resourcequotas");
  for (const began = performance.now(); performance.now() - began < QUOTA_MS; await sleep(100)) {
    const { spec, status } = await api.apply<V1ResourceQuota>(collection, objects.resourceQuota(settings));
    if (JSON.stringify(spec?.hard) === JSON.stringify(status?.hard) && status?.used?.pods) return;
  }
  throw new CofferdamError("isolation", `the quota in ${namespace} has not come into force`, {
    fix: "Check that the cluster's controller manager runs.",
  });
}

/** The refusal for a policy of somebody else's. Policies add up, and the canary tries only one destination. */
export async function widerPolicy(api: Api, namespace: string): Promise<Error | undefined> {
  const labelSelector = MANAGED_SELECTOR.replace("=", "!=");
  const { items } = await api.list<V1NetworkPolicy>(collectionOf(namespace, "networkpolicies"), { labelSelector });
  const wider = items.find(({ spec }) => spec?.egress?.length || spec?.ingress?.length);
  if (!wider) return undefined;
  return new CofferdamError(
    "isolation",
    `the NetworkPolicy ${namespace}/${wider.metadata?.name} allows traffic that the gateway would not see`,
    {
      fix: "Delete it, and keep whatever made it out of this namespace.",
    },
  );
}

export async function prepareNamespace(api: Api, name: string, tenant: string, settings: KubernetesSettings) {
  const found = await api.get<V1Namespace>(`${NAMESPACES}/${name}`);
  // Denying all traffic in somebody else's namespace would take down what runs there.
  if (found && found.metadata?.annotations?.[LABELS.tenant] !== tenant) {
    throw new CofferdamError("isolation", `the namespace ${name} exists, and is not that of the tenant ${tenant}`, {
      fix: `Choose another namespacePrefix, or hand it over: kubectl annotate namespace ${name} ${LABELS.tenant}=${tenant}`,
    });
  }
  await api.apply(NAMESPACES, objects.namespace(name, tenant));
  await Promise.all([
    api.apply(collectionOf(name, "serviceaccounts"), objects.serviceAccount()),
    api.apply(collectionOf(name, "networkpolicies"), objects.denyAll()),
    requireQuota(api, name, settings),
    widerPolicy(api, name).then((problem) => problem && Promise.reject(problem)),
  ]);
}

/** Deletes the leases that have run out, in every tenant's namespace. The garbage collector takes what they own. */
export async function reap(api: Api): Promise<void> {
  const { items } = await api.list<V1Lease>(`${GROUPS.leases}/leases`, { labelSelector: MANAGED_SELECTOR });
  for (const { metadata: { name = "", namespace = "", resourceVersion } = {}, spec } of items) {
    const end = Date.parse(`${spec?.renewTime}`) + (spec?.leaseDurationSeconds ?? 0) * 1000;
    if (!(name.startsWith("site-") && end < Date.now())) continue;
    // One that has been renewed since the list was made stays.
    await api
      .delete(`${collectionOf(namespace, "leases")}/${name}`, { preconditions: { resourceVersion } })
      .catch((error) => hasStatus(error, 409) || Promise.reject(error));
  }
}
