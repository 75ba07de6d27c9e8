/** What this backend keeps in a cluster, beside pods. Pure. */
import { createHash } from "node:crypto";
import { isIPv6 } from "node:net";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";

export const LABELS = {
  managed: { "app.kubernetes.io/managed-by": "cofferdam" },
  tenant: "cofferdam/tenant",
  /** On a namespace that its operator keeps up, and a supervisor only checks. */
  installed: "cofferdam/installed",
  site: "cofferdam/site",
  pod: "cofferdam/pod",
  run: "cofferdam/run",
} as const;
export const MANAGED_SELECTOR = "app.kubernetes.io/managed-by=cofferdam";
export const ENFORCE = "pod-security.kubernetes.io/enforce";
export const RESTRICTED = { [ENFORCE]: "restricted" };
export const SERVICE_ACCOUNT = "sandbox";
export const QUOTA = "cofferdam";
export const DENY_ALL = "cofferdam-deny-all";
export const LEASE_SECONDS = 90;

/** By the plural of each kind. */
export const GROUPS = {
  pods: "/api/v1",
  events: "/api/v1",
  resourcequotas: "/api/v1",
  serviceaccounts: "/api/v1",
  leases: "/apis/coordination.k8s.io/v1",
  networkpolicies: "/apis/networking.k8s.io/v1",
  sandboxes: "/apis/agents.x-k8s.io/v1beta1",
  sandboxclaims: "/apis/extensions.agents.x-k8s.io/v1beta1",
  sandboxtemplates: "/apis/extensions.agents.x-k8s.io/v1beta1",
  sandboxwarmpools: "/apis/extensions.agents.x-k8s.io/v1beta1",
};
export const collectionOf = (namespace: string, plural: keyof typeof GROUPS) =>
  `${GROUPS[plural]}/namespaces/${namespace}/${plural}`;

export const digest = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 16);

/** Two tenants never share one: a name that had to be changed gets two dashes, which no other has, and a hash. */
export function namespaceOf(prefix: string, tenant: string): string {
  if (tenant.length <= 32 && /^[a-z0-9]+(-[a-z0-9]+)*$/.test(tenant)) return `${prefix}-${tenant}`;
  return `${prefix}-${tenant
    .toLowerCase()
    .replace(/[^a-z0-9]/g, "")
    .slice(0, 14)}--${digest(tenant)}`;
}

export function namespace(name: string, tenant: string, annotations = {}) {
  const labels = { ...LABELS.managed, ...RESTRICTED };
  const metadata = { name, labels, annotations: { [LABELS.tenant]: tenant, ...annotations } };
  return { apiVersion: "v1", kind: "Namespace", metadata };
}

const named = (name: string) => ({ name, labels: LABELS.managed });

export function serviceAccount() {
  return {
    apiVersion: "v1",
    kind: "ServiceAccount",
    metadata: named(SERVICE_ACCOUNT),
    automountServiceAccountToken: false,
  };
}

export function resourceQuota({ quota }: KubernetesSettings) {
  const hard = Object.fromEntries(Object.entries({ pods: 100, ...quota }).map(([key, value]) => [key, `${value}`]));
  return { apiVersion: "v1", kind: "ResourceQuota", metadata: named(QUOTA), spec: { hard } };
}

/** The API takes microseconds. */
export const microTime = () => new Date().toISOString().replace("Z", "000Z");

export function lease(name: string) {
  const spec = { holderIdentity: name, leaseDurationSeconds: LEASE_SECONDS, renewTime: microTime() };
  return { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: named(name), spec };
}

function networkPolicy<Metadata>(metadata: Metadata, matchLabels: Record<string, string>, egress: object[]) {
  const spec = { podSelector: { matchLabels }, policyTypes: ["Ingress", "Egress"], egress };
  return { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata, spec };
}

/** It outlasts every supervisor, so that no pod is ever left without a policy. */
export const denyAll = () => networkPolicy(named(DENY_ALL), {}, []);

/** Lets the pods with these labels reach one port of the supervisor. */
export function allowPort<Metadata>(
  metadata: Metadata,
  labels: Record<string, string>,
  { address, port, pods }: { address: string; port: number; pods?: KubernetesSettings["gateway"]["pods"] },
) {
  const peer = pods
    ? {
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": pods.namespace } },
        podSelector: { matchLabels: pods.labels },
      }
    : { ipBlock: { cidr: `${address}/${isIPv6(address) ? 128 : 32}` } };
  return networkPolicy(metadata, labels, [{ to: [peer], ports: [{ protocol: "TCP", port }] }]);
}
