/** A tenant's namespace, which supervisors share and which outlasts them; and what they leave when they die. */
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { V1Lease, V1Namespace, V1NetworkPolicy, V1ResourceQuota } from "@kubernetes/client-node";
import { CofferdamError } from "../../errors.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { type Api, hasStatus } from "./api.ts";
import * as objects from "./objects.ts";

const { collectionOf, LABELS, MANAGED_SELECTOR } = objects;
const NAMESPACES = "/api/v1/namespaces";
const QUOTA_MS = 15_000;
const INSTALL = "Apply what `cofferdam kubernetes manifests` prints for a configuration with this tenant.";

const lacking = (namespace: string, what: string) =>
  new CofferdamError("isolation", `the namespace ${namespace} has lost ${what}`, { fix: INSTALL });

/** A quota holds only once its controller has counted. */
async function requireQuota(api: Api, namespace: string): Promise<void> {
  for (const began = performance.now(); performance.now() - began < QUOTA_MS; await sleep(100)) {
    const quota = await api.get<V1ResourceQuota>(`${collectionOf(namespace, "resourcequotas")}/${objects.QUOTA}`);
    if (!quota) throw lacking(namespace, "its quota");
    if (JSON.stringify(quota.spec?.hard) === JSON.stringify(quota.status?.hard) && quota.status?.used?.pods) return;
  }
  throw new CofferdamError("isolation", `the quota in ${namespace} has not come into force`, {
    fix: "Check that the cluster's controller manager runs.",
  });
}

async function requireDenial(api: Api, namespace: string): Promise<void> {
  const policy = await api.get<V1NetworkPolicy>(`${collectionOf(namespace, "networkpolicies")}/${objects.DENY_ALL}`);
  const intact = { podSelector: {}, policyTypes: ["Ingress", "Egress"] };
  if (!isDeepStrictEqual(policy?.spec, intact)) throw lacking(namespace, "the NetworkPolicy that denies everything");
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

/** Makes it, unless its operator has installed it, and then reads back what confines it. */
export async function prepareNamespace(api: Api, name: string, tenant: string, settings: KubernetesSettings) {
  const found = await api.get<V1Namespace>(`${NAMESPACES}/${name}`).catch((cause) => {
    if (!hasStatus(cause, 403)) throw cause;
    const message = `this account has no rights in ${name}, the namespace of the tenant ${tenant}`;
    throw new CofferdamError("isolation", message, { fix: INSTALL, cause });
  });
  // Denying all traffic in somebody else's namespace would take down what runs there.
  if (found && found.metadata?.annotations?.[LABELS.tenant] !== tenant) {
    throw new CofferdamError("isolation", `the namespace ${name} exists, and is not that of the tenant ${tenant}`, {
      fix: `Choose another namespacePrefix, or hand it over: kubectl annotate namespace ${name} ${LABELS.tenant}=${tenant}`,
    });
  }
  if (!found?.metadata?.annotations?.[LABELS.installed]) {
    await api.apply(NAMESPACES, objects.namespace(name, tenant));
    await Promise.all([
      api.apply(collectionOf(name, "serviceaccounts"), objects.serviceAccount()),
      api.apply(collectionOf(name, "networkpolicies"), objects.denyAll()),
      api.apply(collectionOf(name, "resourcequotas"), objects.resourceQuota(settings)),
    ]);
  } else if (found.metadata.labels?.[objects.ENFORCE] !== "restricted") {
    throw lacking(name, "the label that enforces the restricted standard");
  }
  await Promise.all([
    requireQuota(api, name),
    requireDenial(api, name),
    widerPolicy(api, name).then((problem) => problem && Promise.reject(problem)),
  ]);
}

/** Deletes the leases that have run out. The garbage collector takes what they own. */
export async function reap(api: Api, namespace: string): Promise<void> {
  const leases = collectionOf(namespace, "leases");
  const { items } = await api.list<V1Lease>(leases, { labelSelector: MANAGED_SELECTOR });
  for (const { metadata: { name = "", resourceVersion } = {}, spec } of items) {
    const end = Date.parse(`${spec?.renewTime}`) + (spec?.leaseDurationSeconds ?? 0) * 1000;
    if (!(name.startsWith("site-") && end < Date.now())) continue;
    // One that has been renewed since the list was made stays.
    await api
      .delete(`${leases}/${name}`, { preconditions: { resourceVersion } })
      .catch((error) => hasStatus(error, 409) || Promise.reject(error));
  }
}
