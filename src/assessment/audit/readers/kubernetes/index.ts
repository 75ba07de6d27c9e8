/** The workloads among a set of Kubernetes objects, each with what the others say about it. */
import type { Files } from "../../files.ts";
import { newWorkload, type Place, Unreadable, type Workload } from "../../model.ts";
import { Cluster } from "./cluster.ts";
import { loosePodsOf } from "./loose.ts";
import { containersOf, hasPod, type KubernetesObject, type Pod, podsOf, titleOf } from "./objects.ts";
import { readEnvironment, readPod } from "./pod.ts";

/** Refuses a Pod that the API server would, rather than find nothing wrong with it. */
export function checkedPodsOf(object: KubernetesObject): Pod[] {
  const pods = podsOf(object);
  const isWhole = pods.some(({ spec }) => containersOf(spec).length > 0);
  // A patch may leave out any part, and Kustomize's are told apart only by the file that lists them.
  if (!isWhole && (object.kind === "Pod" || (hasPod(object.kind) && !object.node.get("spec").exists && !object.name))) {
    throw new Unreadable(`a ${object.kind} has no containers`, object.node.at);
  }
  return pods;
}

function fragment(object: KubernetesObject, what?: string, at: Place = object.node.at): Workload {
  const workload = newWorkload(titleOf(object), "kubernetes", object.node.at);
  if (what) workload.unknowns.push({ what, severity: "medium", at });
  return { ...workload, fragment: true };
}

/** A claim or a warm pool runs its template's pod, which is audited where it is written. */
function readSandboxUser(object: KubernetesObject, cluster: Cluster): Workload[] {
  const spec = object.node.get("spec");
  const pool = spec.get("warmPoolRef", "name");
  const [kind, name] = pool.exists
    ? ["SandboxWarmPool", pool]
    : ["SandboxTemplate", spec.get("sandboxTemplateRef", "name")];
  const isKnown = cluster.find(kind, object.namespace, name.text).length > 0;
  const workload = fragment(
    object,
    isKnown ? undefined : `Its pod is unknown: no audited file has the ${kind} ${name.text}`,
    name.at,
  );
  readEnvironment(workload, spec, object.namespace, cluster);
  return isKnown && workload.credentials.length === 0 ? [] : [workload];
}

function readObject(object: KubernetesObject, cluster: Cluster): Workload[] {
  const { kind, node } = object;
  if (kind === "SandboxClaim" || kind === "SandboxWarmPool") return readSandboxUser(object, cluster);
  if (kind === "Kustomization" || kind === "Component") {
    const changes = ["patches", "patchesJson6902", "patchesStrategicMerge", "helmCharts", "replacements"]
      .map((key) => node.get(key))
      .find(({ exists }) => exists);
    return changes ? [fragment(object, 'What it makes is unknown until "kustomize build" has run', changes.at)] : [];
  }
  const pods = checkedPodsOf(object);
  if (pods.length === 0 && hasPod(kind)) return [fragment(object, "Its pod is unknown: it has no template")];
  return [...pods, ...loosePodsOf(object, pods)].flatMap((pod) => readPod(pod, cluster));
}

export function readKubernetes(objects: KubernetesObject[], files: Files): Workload[] {
  const cluster = new Cluster();
  for (const object of objects) files.attempt(object.node.at.file, () => cluster.add(object));
  return objects.flatMap((object) => files.attempt(object.node.at.file, () => readObject(object, cluster)) ?? []);
}
