/** Kubernetes objects, out of their lists, and the pods inside them. */
import type { Node } from "../../syntax/tree.ts";

export interface KubernetesObject {
  kind: string;
  name: string;
  /** Empty where the file leaves it to whoever applies it. */
  namespace: string;
  node: Node;
}

export interface Pod {
  owner: KubernetesObject;
  metadata: Node;
  spec: Node;
}

const TEMPLATE = ["spec", "template"];
const TEMPLATES = new Map([
  ["Pod", []],
  ["PodTemplate", ["template"]],
  ["CronJob", ["spec", "jobTemplate", ...TEMPLATE]],
  ...["Sandbox", "SandboxTemplate"].map((kind) => [kind, ["spec", "podTemplate"]] as [string, string[]]),
  ...["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"].map(
    (kind) => [kind, TEMPLATE] as [string, string[]],
  ),
]);

/** Kinds that speak of pods without running any. */
const ABOUT_PODS = /^(CustomResourceDefinition|ConfigMap|Secret|Kustomization|Component|.*Policy|.*Constraint.*)$/;

export const speaksOfPods = (kind: string) => ABOUT_PODS.test(kind);
export const hasPod = (kind: string) => TEMPLATES.has(kind);

export function isKubernetes(document: Node): boolean {
  const kind = document.peek("kind").scalar;
  return kind !== undefined && (document.peek("apiVersion").exists || hasPod(kind) || kind.endsWith("List"));
}

/** The items of a typed list, such as the API's own PodList, leave out their kind. */
export function objectsIn(node: Node, implied = ""): KubernetesObject[] {
  const kind = node.get("kind").text || implied;
  const inner = node.get(kind === "Template" ? "objects" : "items");
  if (kind.endsWith("List") || inner.isList)
    return inner.items.flatMap((item) => objectsIn(item, kind.replace(/List$/, "")));
  const metadata = node.get("metadata");
  const name = metadata.get("name").or(metadata.get("generateName")).text;
  return [{ kind, name, namespace: metadata.get("namespace").text, node }];
}

/** In a kind that we do not know, a pod is whatever has containers with images. */
function search(node: Node, parent: Node, owner: KubernetesObject): Pod[] {
  const containers = node.peek("containers");
  if (containers.isList && containers.items.some((container) => container.peek("image").scalar)) {
    return [{ owner, metadata: parent.peek("metadata"), spec: node }];
  }
  return node.children.flatMap((child) => search(child, node, owner));
}

export function podsOf(owner: KubernetesObject): Pod[] {
  const path = TEMPLATES.get(owner.kind);
  const template = path && owner.node.get(...path);
  if (template?.get("spec").exists) return [{ owner, metadata: template.get("metadata"), spec: template.get("spec") }];
  return speaksOfPods(owner.kind) ? [] : search(owner.node.peek("spec"), owner.node, owner);
}

export const containersOf = (spec: Node) =>
  ["containers", "initContainers", "ephemeralContainers"].flatMap((key) => spec.get(key).items);

export const titleOf = ({ kind, namespace, name }: KubernetesObject) =>
  `${kind} ${namespace && `${namespace}/`}${name}`.trim();

export const labelsOf = (metadata: Node) =>
  new Map([...metadata.get("labels").entries].map(([key, value]) => [key, value.text]));

export function selects(selector: Node, labels: Map<string, string>): boolean {
  const fits = (expression: Node) => {
    const value = labels.get(expression.get("key").text);
    const isIn = value !== undefined && expression.get("values").texts.includes(value);
    const outcomes: Record<string, boolean> = {
      In: isIn,
      NotIn: !isIn,
      Exists: value !== undefined,
      DoesNotExist: value === undefined,
    };
    return outcomes[expression.get("operator").text] === true;
  };
  return (
    [...selector.get("matchLabels").entries].every(([key, value]) => labels.get(key) === value.text) &&
    selector.get("matchExpressions").items.every(fits)
  );
}

export function append<Value>(index: Map<string, Value[]>, key: string, value: Value): void {
  if (!index.get(key)?.push(value)) index.set(key, [value]);
}
