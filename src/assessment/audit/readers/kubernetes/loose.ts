/** A pod's settings in a resource that holds no pod as such: Argo's, Tekton's, an operator's, a Helm release's values. */
import { Node } from "../../syntax/tree.ts";
import { hasPod, type KubernetesObject, type Pod, speaksOfPods } from "./objects.ts";

const HOST_NAMESPACES = ["hostPID", "hostNetwork", "hostIPC"];

/** What one map says of a pod, as a pod with no image, which is therefore judged as a fragment. */
function specAt(node: Node): Node[] {
  const map = (entries: Record<string, Node>) => new Node(node.at, new Map(Object.entries(entries)));
  const securityContext = node.peek("securityContext");
  const shared = HOST_NAMESPACES.filter((key) => node.peek(key).scalar === "true");
  const volumes = node.peek("hostPath", "path").scalar ? [map({ hostPath: node.get("hostPath") })] : [];
  if (!securityContext.isMap && shared.length + volumes.length === 0) return [];
  const spec = map({
    ...Object.fromEntries(shared.map((key) => [key, node.get(key)])),
    automountServiceAccountToken: new Node(node.at, "false"),
    containers: new Node(node.at, [map(securityContext.isMap ? { securityContext } : {})]),
    volumes: new Node(node.at, volumes),
  });
  return [spec];
}

/** `found` are the pods that it does hold. */
export function loosePodsOf(owner: KubernetesObject, found: Pod[]): Pod[] {
  if (hasPod(owner.kind) || speaksOfPods(owner.kind) || owner.kind === "PersistentVolume") return [];
  // A constraint names the settings that it allows.
  if (owner.node.get("apiVersion").text.includes("gatekeeper.sh/")) return [];
  const read = new Set(found.map(({ spec }) => spec));
  const search = (node: Node): Node[] => (read.has(node) ? [] : [...specAt(node), ...node.children.flatMap(search)]);
  return search(owner.node.peek("spec")).map((spec) => ({ owner, metadata: new Node(spec.at), spec }));
}
