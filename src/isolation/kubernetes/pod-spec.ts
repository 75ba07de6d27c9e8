/** The pod. native/pod/pod.h says what its two containers do. Pure, but for the choice of a uid. */
import { randomInt } from "node:crypto";
import type { V1Container, V1PodSpec } from "@kubernetes/client-node";
import { isWithin } from "../../paths.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import type { Policy } from "../../policy/types.ts";
import { WORKLOAD_ID } from "../ids.ts";
import { GUEST_HELPER } from "../tree.ts";
import { SERVICE_ACCOUNT } from "./objects.ts";

/** Where the helper is in its own image. */
export const HELPER = "/cofferdam-helper";
/** In the helper's container: its copy of itself, and by number the files that the workload's container mounts. */
export const SHARED = "/.cofferdam-shared";
/** The guest's three threads and the helper's programs have the workload's uid, and count against its limit. */
const [GUEST_TASKS, HELPER_TASKS] = [3, 8];
const MIB = 1 << 20;

/** All that is fixed when a pod is made. Sandboxes of one shape can take the same warm pods. */
export interface Shape {
  image: string;
  tier: Exclude<Policy["isolation"], "wasm">;
  limits: Omit<Policy["limits"], "timeout">;
  /** Writable. None lies in another. */
  directories: string[];
  /** Outside those, where an unprivileged process could not put them. */
  files: string[];
}

export function shapeOf(policy: Policy, settings: KubernetesSettings, writable: string[], files: string[]): Shape {
  const all = [...new Set(["/tmp", "/var/tmp", ...settings.writable, ...writable])].sort();
  const directories = all.filter((path) => !all.some((other) => other !== path && isWithin(path, other)));
  const { memory, cpus, pids, disk } = policy.limits;
  return {
    image: policy.image ?? settings.image ?? "",
    tier: policy.isolation as Shape["tier"],
    limits: { memory, cpus, pids, disk },
    directories,
    files: files.filter((path) => !directories.some((directory) => isWithin(path, directory))).sort(),
  };
}

const millicpus = (cpus: number) => `${Math.max(1, Math.round(cpus * 1000))}m`;
const LOCKED = { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } };

/** The pod ends unless a supervisor comes within `patience` seconds. With 0, it waits for ever. */
export function podSpec(
  { image, tier, limits, directories, files }: Shape,
  settings: KubernetesSettings,
  patience: number,
): V1PodSpec {
  // A kernel counts processes by uid, so pods that share one must not share that.
  const id = tier === "container" ? randomInt(1 << 20, 1 << 30) : WORKLOAD_ID;
  const writable = directories.map((mountPath, n) => ({ name: `writable-${n}`, mountPath }));
  const { requests } = settings;
  const helper = {
    name: "helper",
    image: settings.helperImage,
    command: [HELPER, "pod", "hold", `${patience}`],
    // The kubelet starts the next container once this has run. An init container would cost it another round.
    lifecycle: { postStart: { exec: { command: [HELPER, "pod", "install", SHARED, `${files.length}`] } } },
    volumeMounts: [{ name: "shared", mountPath: SHARED }, ...writable],
    resources: { requests: { cpu: "10m", memory: "16Mi" }, limits: { cpu: "1", memory: "192Mi" } },
    securityContext: { ...LOCKED, readOnlyRootFilesystem: true },
  };
  const full = limits.pids + GUEST_TASKS;
  const guest = [full, full + HELPER_TASKS, limits.disk, ...(tier === "gvisor" ? [tier] : [])];
  // The kubelet expands `$(NAME)` in a command.
  const literal = (word: string | number) => `${word}`.split("$").join("$$");
  const workload = {
    name: "workload",
    image,
    command: [GUEST_HELPER, "pod", "init", patience, ...directories, "--", ...guest].map(literal),
    workingDir: "/",
    volumeMounts: [
      { name: "shared", mountPath: GUEST_HELPER, subPath: "helper", readOnly: true },
      ...files.map((mountPath, n) => ({ name: "shared", mountPath, subPath: `${n}`, readOnly: true })),
      ...writable,
    ],
    resources: {
      requests: {
        cpu: millicpus(Math.min(requests.cpus, limits.cpus ?? Infinity)),
        memory: `${Math.min(requests.memoryMiB * MIB, limits.memory)}`,
        "ephemeral-storage": `${Math.min(64 * MIB, limits.disk)}`,
      },
      limits: {
        memory: `${limits.memory}`,
        "ephemeral-storage": `${limits.disk}`,
        ...(limits.cpus && { cpu: millicpus(limits.cpus) }),
      },
    },
    securityContext: LOCKED,
  };
  return {
    runtimeClassName: settings.runtimeClasses[tier],
    nodeSelector: settings.nodeSelector,
    imagePullSecrets: settings.imagePullSecrets.map((name) => ({ name })),
    restartPolicy: "Never",
    // The time in which an evicted sandbox's changes are fetched.
    terminationGracePeriodSeconds: 20,
    serviceAccountName: SERVICE_ACCOUNT,
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    hostname: "cofferdam",
    dnsPolicy: "None",
    dnsConfig: { nameservers: ["127.0.0.1"] },
    securityContext: {
      ...{ runAsNonRoot: true, runAsUser: id, runAsGroup: id, seccompProfile: { type: "RuntimeDefault" } },
      sysctls: [{ name: "net.ipv4.ip_unprivileged_port_start", value: "0" }],
    },
    containers: [helper, workload],
    volumes: ["shared", ...writable.map(({ name }) => name)].map((name) => ({ name, emptyDir: {} })),
  };
}

/** What an admission webhook or a controller has done to the pod that would weaken it, read back from the cluster. */
export function alterationIn(spec: V1PodSpec, { tier }: Shape, settings: KubernetesSettings): string | undefined {
  const { containers, initContainers = [], volumes = [], runtimeClassName } = spec;
  const wanted = settings.runtimeClasses[tier];
  if (wanted && runtimeClassName !== wanted) return `the RuntimeClass ${runtimeClassName ?? "of its default"}`;
  const [stranger] = [...initContainers, ...containers.filter(({ name }) => !["helper", "workload"].includes(name))];
  if (stranger) return `the container ${stranger.name}`;
  const volume = volumes.find(({ emptyDir, configMap, downwardAPI }) => !(emptyDir ?? configMap ?? downwardAPI));
  if (volume) return `the volume ${volume.name}`;
  const holdsSecret = ({ env = [], envFrom = [] }: V1Container) =>
    env.some(({ valueFrom }) => valueFrom?.secretKeyRef) || envFrom.some(({ secretRef }) => secretRef);
  return containers.some(holdsSecret) ? "variables from a secret" : undefined;
}
