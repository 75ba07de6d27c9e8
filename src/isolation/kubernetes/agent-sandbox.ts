/** The v1beta1 resources of kubernetes-sigs/agent-sandbox. Its defaults keep what has ended, and allow public egress. */
import { setTimeout as sleep } from "node:timers/promises";
import type { V1ObjectMeta, V1PodSpec } from "@kubernetes/client-node";
import { CofferdamError } from "../../errors.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import type { Api } from "./api.ts";
import { digest, GROUPS } from "./objects.ts";
import { podSpec, type Shape } from "./pod-spec.ts";
import { inWords } from "./reasons.ts";
import type { Site } from "./site.ts";

const EXTENSIONS = "extensions.agents.x-k8s.io/v1beta1";
/** The label by which the controller finds one Sandbox's pod. */
export const NAME_HASH = "agents.x-k8s.io/sandbox-name-hash";
const POD_NAME = "agents.x-k8s.io/pod-name";

interface Request {
  metadata: V1ObjectMeta;
  shutdownTime: string | undefined;
}

interface Claim {
  status?: { sandbox?: { name?: string }; conditions?: { status: string; reason?: string; message?: string }[] };
}

export async function usesController(api: Api, { agentSandbox }: KubernetesSettings): Promise<boolean> {
  return agentSandbox ?? (await api.get(GROUPS.sandboxes)) !== undefined;
}

/** Its pod gets its name. */
export async function requestSandbox(site: Site, pod: V1PodSpec, { metadata, shutdownTime }: Request): Promise<void> {
  const podTemplate = { metadata: { labels: metadata.labels }, spec: pod };
  const spec = { podTemplate, service: false, shutdownPolicy: "Delete", shutdownTime };
  await site.api.create(site.path("sandboxes"), {
    apiVersion: "agents.x-k8s.io/v1beta1",
    kind: "Sandbox",
    metadata,
    spec,
  });
}

async function makePool(site: Site, shape: Shape, name: string): Promise<void> {
  const metadata = site.owned(name);
  const template = {
    podTemplate: { metadata: { labels: metadata.labels }, spec: podSpec(shape, site.settings, 0) },
    // Policies add up, so one of the controller's could only widen ours.
    networkPolicyManagement: "Unmanaged",
    envVarsInjectionPolicy: "Disallowed",
    volumeClaimTemplatesPolicy: "Disallowed",
    service: false,
  };
  const pool = { replicas: site.settings.warm, sandboxTemplateRef: { name } };
  await site.api.create(site.path("sandboxtemplates"), {
    apiVersion: EXTENSIONS,
    kind: "SandboxTemplate",
    metadata,
    spec: template,
  });
  await site.api.create(site.path("sandboxwarmpools"), {
    apiVersion: EXTENSIONS,
    kind: "SandboxWarmPool",
    metadata,
    spec: pool,
  });
}

/** Gives the name of the pod that the controller assigns. */
export async function claimPod(site: Site, shape: Shape, { metadata, shutdownTime }: Request, deadline: number) {
  const { api } = site;
  const name = `pool-${digest(site.id + JSON.stringify(shape))}`;
  await site.once(name, () => makePool(site, shape, name));
  site.warm.touch(shape, () => site.forget(name, ["sandboxwarmpools", "sandboxtemplates"]));
  const spec = { warmPoolRef: { name }, lifecycle: { shutdownPolicy: "Delete", shutdownTime } };
  await api.create(site.path("sandboxclaims"), { apiVersion: EXTENSIONS, kind: "SandboxClaim", metadata, spec });
  for (let wait = 10; ; wait = Math.min(2 * wait, 1000)) {
    await sleep(wait);
    const { status } = await api.call<Claim>("GET", site.path("sandboxclaims", metadata.name));
    const assigned = status?.sandbox?.name;
    const sandbox = assigned && (await api.get<{ metadata: V1ObjectMeta }>(site.path("sandboxes", assigned)));
    if (sandbox) return sandbox.metadata.annotations?.[POD_NAME] || assigned;
    if (Date.now() < deadline) continue;
    const why = inWords(
      status?.conditions?.find((each) => each.status === "False") ?? { message: "it gave no reason" },
    );
    throw new CofferdamError("isolation", `the agent-sandbox controller assigned no pod in time: ${why}`, {
      fix: "If it is not running with its extensions, set agentSandbox: false in the Kubernetes settings.",
    });
  }
}
