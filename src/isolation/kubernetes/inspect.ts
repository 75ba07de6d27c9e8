/** What `doctor` asks a cluster before it tries a pod there. It changes nothing. */
import type { V1SelfSubjectAccessReview, VersionInfo } from "@kubernetes/client-node";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { usesController } from "./agent-sandbox.ts";
import { Api } from "./api.ts";
import { namespaceOf } from "./objects.ts";
import { clusterRules, type Rule, tenantRules } from "./rights.ts";

const REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

export interface ClusterReport {
  server: string;
  version: string;
  /** The tenant's. */
  namespace: string;
  agentSandbox: boolean;
  /** Each is a verb and a resource. */
  missingRights: string[];
}

async function missing(api: Api, rules: Rule[], namespace?: string): Promise<string[]> {
  const lacks = async ({ apiGroups: [group], resourceNames }: Rule, path: string, verb: string) => {
    const [resource, subresource] = path.split("/");
    const resourceAttributes = { namespace, group, resource, subresource, verb, name: resourceNames?.[0] };
    const { status } = await api.call<V1SelfSubjectAccessReview>("POST", REVIEWS, { spec: { resourceAttributes } });
    return status?.allowed ? [] : [`${verb} ${path}`];
  };
  const asked = rules.flatMap((rule) =>
    rule.resources.flatMap((path) => rule.verbs.map((verb) => lacks(rule, path, verb))),
  );
  return (await Promise.all(asked)).flat();
}

export async function inspectCluster(settings: KubernetesSettings, tenant: string): Promise<ClusterReport> {
  const api = new Api(settings);
  const { gitVersion: version } = await api.call<VersionInfo>("GET", "/version");
  const [namespace, agentSandbox] = [
    namespaceOf(settings.namespacePrefix, tenant),
    await usesController(api, settings),
  ];
  const missingRights = [
    ...(await missing(api, tenantRules(settings, agentSandbox), namespace)),
    ...(await missing(api, clusterRules(settings))),
  ];
  return { server: api.server, version, namespace, agentSandbox, missingRights };
}
