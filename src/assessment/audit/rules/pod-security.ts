/**
 * The Pod Security Standards as of Kubernetes 1.37, under the names that the admission controller gives its checks.
 * They are stated on a pod's fields, so these read the pod and not our model of it.
 */
import { containersOf, type Pod } from "../readers/kubernetes/objects.ts";
import type { Node } from "../syntax/tree.ts";
import type { Violation } from "./catalog.ts";
import { DEFAULT_CAPABILITIES } from "./isolation.ts";

export const LEVELS = ["baseline", "restricted"] as const;
export type Level = (typeof LEVELS)[number];

const SYSCTLS = [
  "kernel.shm_rmid_forced",
  ...`ip_local_port_range tcp_syncookies ping_group_range ip_unprivileged_port_start ip_local_reserved_ports
    tcp_keepalive_time tcp_fin_timeout tcp_keepalive_intvl tcp_keepalive_probes tcp_rmem tcp_wmem
    tcp_slow_start_after_idle tcp_notsent_lowat`
    .split(/\s+/)
    .map((name) => `net.ipv4.${name}`),
];
const SELINUX_TYPES = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const VOLUMES = [
  "configMap",
  "csi",
  "downwardAPI",
  "emptyDir",
  "ephemeral",
  "image",
  "persistentVolumeClaim",
  "projected",
  "secret",
];
const HANDLERS = [
  ["livenessProbe"],
  ["readinessProbe"],
  ["startupProbe"],
  ["lifecycle", "postStart"],
  ["lifecycle", "preStop"],
];

/** A check's name, the fields that break it, what is wrong with them, and the fix. */
type Check = [name: string, offenders: Node[], problem: string, fix: string];

const isOn = (node: Node) => node.flag === true;
const isUnconfined = (profile: Node) =>
  profile.exists && !["RuntimeDefault", "Localhost"].includes(profile.get("type").text);

function checksOf({ metadata, spec }: Pod, level: Level): Check[] {
  const containers = containersOf(spec);
  const own = (...path: string[]) => containers.map((container) => container.get("securityContext", ...path));
  const ofPod = (...path: string[]) => spec.get("securityContext", ...path);
  const everywhere = (...path: string[]) => [ofPod(...path), ...own(...path)];
  const profiles = (key: string) =>
    everywhere(key)
      .filter(isUnconfined)
      .map((profile) => profile.get("type"));
  const added = own("capabilities", "add").flatMap((list) => list.items);
  const volumes = spec.get("volumes").items;
  const unmasked = own("procMount").filter((node) => node.exists && node.text !== "Default");
  const hasOwnUsers = spec.get("hostUsers").flag === false;
  const restrictsLinux = level === "restricted" && spec.get("os", "name").text !== "windows";
  const annotated = [...metadata.get("annotations").entries]
    .filter(
      ([key, value]) =>
        key.startsWith("container.apparmor.security.beta.kubernetes.io/") &&
        !/^$|^runtime\/default$|^localhost\//.test(value.text),
    )
    .map(([, value]) => value);
  const labels = everywhere("seLinuxOptions").flatMap((options) => [
    ...[options.get("type")].filter(({ text }) => !SELINUX_TYPES.includes(text)),
    ...[options.get("user"), options.get("role")].filter(({ text }) => text),
  ]);
  const probed = containers.flatMap((container) =>
    HANDLERS.flatMap((path) => ["httpGet", "tcpSocket"].map((action) => container.get(...path, action, "host"))),
  );
  const hostPorts = containers.flatMap((container) => container.get("ports").items.map((port) => port.get("hostPort")));

  const always: Check[] = [
    ["privileged", own("privileged").filter(isOn), "a container is privileged", "Remove privileged."],
    [
      "hostNamespaces",
      ["hostNetwork", "hostPID", "hostIPC"].map((key) => spec.get(key)).filter(isOn),
      "a namespace is the host's",
      "Remove it.",
    ],
    [
      "hostPorts",
      hostPorts.filter(({ text }) => Number(text) !== 0),
      "a port of the host is taken",
      "Remove hostPort, and use a Service.",
    ],
    ["hostProbesAndHostLifecycle", probed.filter(({ text }) => text), "a probe or hook names a host", "Remove host."],
    [
      "windowsHostProcess",
      everywhere("windowsOptions", "hostProcess").filter(isOn),
      "it is a Windows host process",
      "Remove hostProcess.",
    ],
    [
      "appArmorProfile",
      [...profiles("appArmorProfile"), ...annotated],
      "the AppArmor profile is not allowed",
      "Use RuntimeDefault or Localhost.",
    ],
    [
      "seLinuxOptions",
      labels,
      "the SELinux type, user or role is not allowed",
      "Remove it, or use the type container_t.",
    ],
    [
      "sysctls",
      ofPod("sysctls").items.filter((sysctl) => !SYSCTLS.includes(sysctl.get("name").text)),
      "a sysctl is not among the safe ones",
      "Remove it.",
    ],
  ];
  if (level === "baseline") {
    return [
      ...always,
      [
        "capabilities_baseline",
        added.filter(({ text }) => !DEFAULT_CAPABILITIES.has(text)),
        "a capability beyond the default set is added",
        "Remove it.",
      ],
      [
        "hostPathVolumes",
        volumes.map((volume) => volume.get("hostPath")).filter(({ exists }) => exists),
        "a volume is a path of the host",
        "Use another kind of volume.",
      ],
      ["procMount", hasOwnUsers ? [] : unmasked, "/proc is not masked", "Remove procMount, or set hostUsers: false."],
      [
        "seccompProfile_baseline",
        profiles("seccompProfile"),
        "the seccomp profile is not allowed",
        "Use RuntimeDefault or Localhost.",
      ],
    ];
  }

  const unset = (key: string, podCovers: boolean) => (podCovers ? [] : own(key).filter(({ exists }) => !exists));
  // The API server makes an emptyDir of a volume with no source.
  const isForeign = (volume: Node) =>
    !VOLUMES.some((key) => volume.get(key).exists) &&
    [...volume.entries].some(([key, value]) => key !== "name" && value.exists);
  const linux: Check[] = [
    [
      "allowPrivilegeEscalation",
      own("allowPrivilegeEscalation").filter(({ flag }) => flag !== false),
      "a container can gain privileges",
      "Set allowPrivilegeEscalation: false.",
    ],
    [
      "capabilities_restricted",
      own("capabilities", "drop").filter(({ texts }) => !texts.includes("ALL")),
      "a container keeps its capabilities",
      "Set capabilities.drop: [ALL].",
    ],
    [
      "capabilities_restricted",
      added.filter(({ text }) => text !== "NET_BIND_SERVICE"),
      "a capability other than NET_BIND_SERVICE is added",
      "Remove it.",
    ],
    [
      "seccompProfile_restricted",
      [...profiles("seccompProfile"), ...unset("seccompProfile", ofPod("seccompProfile").exists)],
      "there is no allowed seccomp profile",
      "Set seccompProfile.type: RuntimeDefault.",
    ],
  ];
  const users: Check[] = [
    [
      "runAsNonRoot",
      [
        ...everywhere("runAsNonRoot").filter(({ flag }) => flag === false),
        ...unset("runAsNonRoot", ofPod("runAsNonRoot").exists),
      ],
      "a container may run as root",
      "Set runAsNonRoot: true.",
    ],
    [
      "runAsUser",
      everywhere("runAsUser").filter((uid) => uid.exists && Number(uid.text) === 0),
      "the user is root",
      "Use another runAsUser.",
    ],
  ];
  return [
    ...always,
    [
      "restrictedVolumes",
      volumes.filter(isForeign),
      "a volume's type is not allowed",
      `Use one of: ${VOLUMES.join(", ")}.`,
    ],
    ["procMount_restricted", unmasked, "/proc is not masked", "Remove procMount."],
    ...(restrictsLinux ? linux : []),
    ...(hasOwnUsers ? [] : users),
  ];
}

export function podSecurity(pod: Pod, level: Level): Violation[] {
  return checksOf(pod, level).flatMap(([name, offenders, problem, fix]) =>
    offenders.map(
      ({ at }): Violation => ({
        rule: `pss/${name}`,
        severity: "high",
        at,
        message: `It breaks the ${level} Pod Security Standard: ${problem}.`,
        fix,
      }),
    ),
  );
}
