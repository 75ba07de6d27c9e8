/** The namespaces, and what the server's account may do in each. It can change nothing outside its tenants'. */
import * as objects from "../../isolation/kubernetes/objects.ts";
import { clusterRules, type Rule, tenantRules } from "../../isolation/kubernetes/rights.ts";
import { type Installation, NAME, SERVER_LABELS } from "./server.ts";

const RBAC = "rbac.authorization.k8s.io";

/** A role and its binding, for the whole cluster unless a namespace is given. Two installations share no name. */
function grant({ namespace: home }: Installation, rules: Rule[], namespace?: string) {
  const kind = namespace ? "Role" : "ClusterRole";
  const metadata = { name: `${NAME}:${home}`, namespace, labels: SERVER_LABELS };
  const roleRef = { apiGroup: RBAC, kind, name: metadata.name };
  const subjects = [{ kind: "ServiceAccount", name: NAME, namespace: home }];
  return [
    { apiVersion: `${RBAC}/v1`, kind, metadata, rules },
    { apiVersion: `${RBAC}/v1`, kind: `${kind}Binding`, metadata, roleRef, subjects },
  ];
}

export function accountObjects(installation: Installation): object[] {
  const { namespace, settings } = installation;
  const metadata = { name: NAME, namespace, labels: SERVER_LABELS };
  return [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace, labels: objects.RESTRICTED } },
    { apiVersion: "v1", kind: "ServiceAccount", metadata },
    ...grant(installation, clusterRules(settings)),
  ];
}

export function tenantObjects(installation: Installation, tenant: string): object[] {
  const { settings } = installation;
  const namespace = objects.namespaceOf(settings.namespacePrefix, tenant);
  const contents = [objects.serviceAccount(), objects.denyAll(), objects.resourceQuota(settings)];
  // Unless the settings say which, the server finds out when it runs.
  const cases = settings.agentSandbox === undefined ? [false, true] : [settings.agentSandbox];
  const rules = new Map(
    cases.flatMap((each) => tenantRules(settings, each)).map((rule) => [JSON.stringify(rule), rule]),
  );
  return [
    objects.namespace(namespace, tenant, { [objects.LABELS.installed]: "true" }),
    ...contents.map((object) => ({ ...object, metadata: { ...object.metadata, namespace } })),
    ...grant(installation, [...rules.values()], namespace),
  ];
}
