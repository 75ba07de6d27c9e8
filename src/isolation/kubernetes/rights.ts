/** Every right that a supervisor uses where a tenant's namespace has been installed for it. Pure. */
import type { KubernetesSettings } from "../../policy/kubernetes.ts";

export interface Rule {
  apiGroups: [string];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

const rule = (group: string, resources: string, verbs: string): Rule => ({
  apiGroups: [group],
  resources: resources.split(" "),
  verbs: verbs.split(" "),
});

/** It can read what confines the namespace, its labels and its quota, and change neither. */
export function tenantRules({ warm }: KubernetesSettings, withController: boolean): Rule[] {
  const ours = "create get delete";
  const assigned = warm > 0 ? `${ours} patch` : ours;
  const claimed = "sandboxclaims sandboxtemplates sandboxwarmpools";
  return [
    rule("", "namespaces resourcequotas", "get"),
    rule("", "pods", "list watch"),
    // A WebSocket is opened by GET, which newer releases check as `create` too.
    rule("", "pods/exec", "get create"),
    rule("", "events", "list"),
    rule("coordination.k8s.io", "leases", `${ours} list patch`),
    rule("networking.k8s.io", "networkpolicies", `${ours} list`),
    withController ? rule("agents.x-k8s.io", "sandboxes", assigned) : rule("", "pods", assigned),
    ...(withController && warm > 0 ? [rule("extensions.agents.x-k8s.io", claimed, ours)] : []),
  ];
}

export function clusterRules({ runtimeClasses }: KubernetesSettings): Rule[] {
  return [{ ...rule("node.k8s.io", "runtimeclasses", "get"), resourceNames: Object.values(runtimeClasses) }];
}
