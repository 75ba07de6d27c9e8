/** Each container of a pod, as a workload. */
import { newWorkload, type Place, type Workload } from "../../model.ts";
import { addArguments, addVariable } from "../../secrets.ts";
import { Node } from "../../syntax/tree.ts";
import { templateVariables } from "../../values.ts";
import { addCapability, setRuntime } from "../docker/settings.ts";
import type { Cluster } from "./cluster.ts";
import { allowanceOf, applyAllowances } from "./network.ts";
import { containersOf, labelsOf, type Pod, titleOf } from "./objects.ts";

const HOST_NAMESPACES = { hostPID: "pid", hostNetwork: "network", hostIPC: "ipc" } as const;

function readSecurity(workload: Workload, container: Node, { metadata, spec }: Pod): void {
  const own = container.get("securityContext");
  const setting = (...path: string[]) => own.get(...path).or(spec.get("securityContext", ...path));
  const annotation = (key: string) => metadata.get("annotations", key);
  const name = container.get("name").text;
  for (const flag of [setting("windowsOptions", "hostProcess"), own.get("privileged")])
    if (flag.flag) workload.privileged = flag.at;
  for (const { text, at } of own.get("capabilities", "add").items)
    addCapability(workload, { value: templateVariables(text), at });
  for (const [key, value] of Object.entries(HOST_NAMESPACES)) {
    if (spec.get(key).flag) workload.hostNamespaces.push({ value, at: spec.get(key).at });
  }
  const profiles = [
    [
      "seccomp",
      setting("seccompProfile", "type")
        .or(annotation(`container.seccomp.security.alpha.kubernetes.io/${name}`))
        .or(annotation("seccomp.security.alpha.kubernetes.io/pod")),
    ],
    [
      "AppArmor",
      own
        .get("appArmorProfile", "type")
        .or(annotation(`container.apparmor.security.beta.kubernetes.io/${name}`))
        .or(setting("appArmorProfile", "type")),
    ],
    ["SELinux", setting("seLinuxOptions", "type")],
    ["masked paths", own.get("procMount")],
  ] as const;
  for (const [value, { text, at }] of profiles)
    if (/^(unconfined(_t)?|unmasked|spc_t)$/i.test(text)) workload.unconfined.push({ value, at });

  const uid = setting("runAsUser");
  if (uid.exists) workload.user = { value: Number(uid.text) === 0 ? "root" : "other", at: uid.at };
  else if (setting("runAsNonRoot").flag) workload.user.value = "other";
  if (spec.get("hostUsers").flag === false && workload.user.value !== "other") workload.user.value = "mapped";
}

function addStored(
  workload: Workload,
  cluster: Cluster,
  kind: string,
  namespace: string,
  name: Node,
  key?: string,
): void {
  if (!name.exists) return;
  const literals = cluster.literalsIn(kind, namespace, name.text, key);
  workload.credentials.push(...literals);
  if (kind === "Secret" && literals.length === 0)
    workload.credentials.push({ name: `the Secret ${name.text}`, literal: false, at: name.at });
}

export function readEnvironment(workload: Workload, container: Node, namespace: string, cluster: Cluster): void {
  for (const variable of container.get("env").items) {
    const value = variable.get("value");
    const text = /\$[{(]|\{\{/.test(value.text) ? templateVariables(value.text) : value.text;
    if (value.exists) addVariable(workload, variable.get("name").text, text, value.at);
    for (const [kind, key] of [
      ["Secret", "secretKeyRef"],
      ["ConfigMap", "configMapKeyRef"],
    ] as const) {
      const reference = variable.get("valueFrom", key);
      addStored(workload, cluster, kind, namespace, reference.get("name"), reference.get("key").text);
    }
  }
  for (const source of container.get("envFrom").items) {
    addStored(workload, cluster, "Secret", namespace, source.get("secretRef", "name"));
    addStored(workload, cluster, "ConfigMap", namespace, source.get("configMapRef", "name"));
  }
  addArguments(
    workload,
    ["command", "args"].flatMap((key) => container.get(key).items.map((word) => word.written)),
  );
}

/** Gives the place of a service account token in the volume, if there is one. */
function readVolume(
  workload: Workload,
  volume: Node,
  mount: Node,
  { owner }: Pod,
  cluster: Cluster,
): Place | undefined {
  const { namespace } = owner;
  const claim = volume.get("persistentVolumeClaim");
  const readOnly = Boolean(mount.get("readOnly").flag || claim.get("readOnly").flag);
  const below = mount.get("subPath").or(mount.get("subPathExpr")).text;
  const name = claim.get("claimName").text;
  const claims = claim.exists ? cluster.find("PersistentVolumeClaim", namespace, name) : [];
  // A claim template has its spec in place of a source.
  const specs = [...claims, volume, volume.get("ephemeral", "volumeClaimTemplate")]
    .map((node) => node.get("spec"))
    .filter((spec) => spec.exists);
  const paths = claim.exists || specs.length > 0 ? cluster.hostPathsFor(namespace, name, specs) : [];
  if (volume.get("hostPath").exists) paths.push(volume.get("hostPath", "path").written);
  for (const { value, at } of paths)
    workload.mounts.push({ source: templateVariables(below ? `${value}/${below}` : value || "/"), readOnly, at });
  if (claim.exists)
    workload.volumes.push({
      id: `claim:${namespace || "default"}/${name}`,
      name,
      readOnly,
      at: claim.get("claimName").at,
    });

  const projected = volume.get("projected", "sources").items;
  for (const secret of [
    volume.get("secret", "secretName"),
    ...projected.map((source) => source.get("secret", "name")),
  ]) {
    addStored(workload, cluster, "Secret", namespace, secret);
  }
  // With an audience of its own, a token is for someone other than the API server.
  return projected
    .map((source) => source.get("serviceAccountToken"))
    .find((token) => token.exists && /^$|kubernetes/.test(token.get("audience").text))?.at;
}

function readAccount(workload: Workload, projected: Place | undefined, { owner, spec }: Pod, cluster: Cluster): void {
  const named = spec.get("serviceAccountName").or(spec.get("serviceAccount"));
  const name = named.text || "default";
  const mounts = spec.get("automountServiceAccountToken");
  const accounts = cluster.find("ServiceAccount", owner.namespace, name);
  const accountDeclines =
    accounts.length > 0 && accounts.every((account) => account.get("automountServiceAccountToken").flag === false);
  // The agent-sandbox controller turns it off for pods that it makes from a template.
  const isMounted = mounts.flag ?? (owner.kind !== "SandboxTemplate" && !accountDeclines);
  if (!isMounted && !projected) return;
  workload.serviceAccount = { value: name, at: projected ?? mounts.or(named).at };
  const { grants, unknowns } = cluster.rbac.rightsOf(owner.namespace, name);
  workload.grants = grants;
  workload.unknowns.push(...unknowns);
}

function allowancesFor({ owner, metadata }: Pod, cluster: Cluster) {
  const allowances = cluster.policies.selecting(owner.namespace, labelsOf(metadata));
  const spec = owner.node.get("spec");
  if (owner.kind !== "SandboxTemplate" || spec.get("networkPolicyManagement").text === "Unmanaged") return allowances;
  // Given none, its controller writes a policy that allows the whole internet.
  const policy = spec.get("networkPolicy");
  return [...allowances, policy.exists ? allowanceOf(policy.get("egress")) : { at: spec.at, anywhere: spec.at }];
}

export function readPod(pod: Pod, cluster: Cluster): Workload[] {
  const { owner, spec } = pod;
  const containers = containersOf(spec);
  const volumes = new Map([
    ...spec.get("volumes").items.map((volume) => [volume.get("name").text, volume] as const),
    ...owner.node
      .peek("spec", "volumeClaimTemplates")
      .items.map((claim) => [claim.get("metadata", "name").text, claim] as const),
  ]);
  const mountsOf = (container: Node) => [
    ...container.get("volumeMounts").items,
    ...container.get("volumeDevices").items,
  ];
  const mounted = new Set(containers.flatMap(mountsOf).map((mount) => mount.get("name").text));
  const allowances = spec.get("hostNetwork").flag ? [] : allowancesFor(pod, cluster);
  const runtime = spec.get("runtimeClassName");
  const handler = cluster.find("RuntimeClass", "", runtime.text)[0]?.get("handler");
  const nothing = new Node(spec.at);

  // A patch has no containers, and what it sets for the pod still counts.
  return (containers.length > 0 ? containers : [nothing]).map((container, index) => {
    const suffix = containers.length > 1 ? `, ${container.get("name").text}` : "";
    const workload = newWorkload(titleOf(owner) + suffix, "kubernetes", container.at);
    workload.group = owner.node.at;
    workload.fragment = !container.get("image").exists && owner.kind !== "Pod";
    workload.egress.at = owner.node.at;
    setRuntime(workload, (handler ?? runtime).written);
    readSecurity(workload, container, pod);
    readEnvironment(workload, container, owner.namespace, cluster);
    const tokens = mountsOf(container).map((mount) =>
      readVolume(workload, volumes.get(mount.get("name").text) ?? nothing, mount, pod, cluster),
    );
    // An injected or ephemeral container can mount what none of these does.
    for (const [name, volume] of index === 0 ? volumes : []) {
      if (!mounted.has(name) && volume.get("hostPath").exists) readVolume(workload, volume, nothing, pod, cluster);
    }
    readAccount(workload, tokens.find(Boolean), pod, cluster);
    applyAllowances(workload, allowances);
    const isLimited = (resource: string) =>
      cluster.limitsByDefault(owner.namespace, resource) ||
      [container, spec].some((node) => !/^0*$/.test(node.get("resources", "limits", resource).text));
    // The number of processes is the kubelet's to limit.
    workload.limits = { memory: isLimited("memory"), CPU: isLimited("cpu") };
    return workload;
  });
}
