/** Layer 1: can the code reach the host? */
import { PROFILES } from "../../../policy/profiles.ts";
import type { ProfileName } from "../../../policy/types.ts";
import type { ScenarioName } from "../../scenarios.ts";
import type { Confinement, Namespace, Severity, Workload } from "../model.ts";
import { hasUnknown } from "../values.ts";
import { type Violation, wording } from "./catalog.ts";
import { normalPath } from "./mounts.ts";

/** Every engine grants these unasked, and the baseline Pod Security Standard allows them. */
export const DEFAULT_CAPABILITIES = new Set(
  "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT".split(
    " ",
  ),
);

type Danger = [Severity, string, ScenarioName?];

const CAPABILITIES: Record<string, Danger> = {
  ALL: ["critical", "mount file systems and load kernel modules", "sys_admin"],
  SYS_ADMIN: ["critical", "mount file systems and reach the host through cgroups", "sys_admin"],
  SYS_MODULE: ["critical", "load its own code into the host's kernel", "sys_module"],
  DAC_READ_SEARCH: ["high", "open any file of the host by its handle", "dac_read_search"],
  SYS_RAWIO: ["high", "talk to hardware directly"],
  SYS_BOOT: ["high", "load another kernel"],
  SYS_TIME: ["high", "set the host's clock"],
  MAC_ADMIN: ["high", "change the host's security policy"],
  MAC_OVERRIDE: ["high", "pass by the host's security policy"],
  BPF: ["high", "load programs into the host's kernel", "bpf_privesc"],
  PERFMON: ["high", "watch the host's kernel at work"],
  SYS_PTRACE: ["medium", "read and steer the processes that it can see"],
  NET_ADMIN: ["medium", "undo any firewall inside the container"],
  NET_RAW: ["medium", "forge packets", "packet_socket"],
};

/** What a capability becomes in one of the host's namespaces. */
const WITH_NAMESPACE: Record<string, [Namespace, Danger]> = {
  SYS_PTRACE: ["pid", ["critical", "run code inside the host's processes", "pid_namespace"]],
  NET_ADMIN: ["network", ["high", "rewrite the host's routes and firewall"]],
};

const NAMESPACES: Record<Namespace, Danger> = {
  pid: ["high", "see and signal the host's processes, and read their arguments", "pid_namespace"],
  network: ["high", "reach whatever listens on the host's loopback, past any network policy"],
  ipc: ["high", "read and write the shared memory of the host's processes"],
  mount: ["critical", "reach the host's mounts"],
  uts: ["medium", "see the host's name, and with CAP_SYS_ADMIN change it"],
  user: ["medium", "be the host's root wherever it is root"],
  cgroup: ["medium", "see the host's cgroups"],
};

const CONFINEMENTS: Record<Confinement, Danger> = {
  seccomp: ["high", "make the system calls that most kernel exploits need", "cgroup_release_agent"],
  AppArmor: ["high", "mount, and write to /proc and /sys, as far as its capabilities go", "cgroup_release_agent"],
  SELinux: ["medium", "use any host file that its user may"],
  "masked paths": ["high", "read and write the kernel's settings under /proc"],
};

const reachOf = (severity: Severity) => (severity === "critical" ? "the host" : undefined);

function* privileges(workload: Workload): Generator<Violation> {
  if (workload.privileged) {
    yield {
      rule: "privileged",
      severity: "critical",
      at: workload.privileged,
      message: "The container is privileged: an agent has every capability and device, and can mount the host's disk.",
      fix: "Remove this, and add back only the capability or device that it needs. To run Docker inside, use a microVM.",
      scenario: "privileged",
      reach: "the host",
    };
  }
  const shared = new Set(workload.hostNamespaces.map(({ value }) => value));
  for (const { value, at } of workload.capabilities.filter(({ value }) => !DEFAULT_CAPABILITIES.has(value))) {
    const [namespace, worse] = WITH_NAMESPACE[value] ?? [];
    const [severity, effect, scenario] = (namespace && shared.has(namespace) && worse) ||
      CAPABILITIES[value] || ["medium", "use parts of the kernel that a container normally cannot"];
    const message = `${value === "ALL" ? "Every capability" : `CAP_${value}`} is added: an agent can ${effect}.`;
    yield {
      rule: "added-capability",
      severity,
      at,
      message,
      fix: "Remove it, and drop all that the program can do without.",
      scenario,
      reach: reachOf(severity),
    };
  }
  for (const { value, at } of workload.hostNamespaces) {
    const [severity, effect, scenario] = NAMESPACES[value];
    const fix = wording(workload, {
      docker:
        value === "network"
          ? "Remove this, and publish the ports that it needs."
          : "Remove this, so that it gets a namespace of its own.",
      oci: `Add { "type": "${value}" } to linux.namespaces.`,
    });
    const reach =
      reachOf(severity) ??
      { pid: "the host's processes", network: "the host's network", ipc: "the host's shared memory" }[value as string];
    yield {
      rule: "host-namespace",
      severity,
      at,
      message: `It shares the host's ${value} namespace: an agent can ${effect}.`,
      fix,
      scenario,
      reach,
    };
  }
  for (const { value, at } of workload.unconfined) {
    const [severity, effect, scenario] = CONFINEMENTS[value];
    const fix = wording(workload, {
      docker: "Remove this, so that the engine's default applies.",
      kubernetes: "Use the runtime's default: RuntimeDefault for a profile, Default for procMount.",
      oci: "Give it a profile that denies by default.",
    });
    yield {
      rule: "unconfined",
      severity,
      at,
      message: `It runs without the protection of ${value}: an agent can ${effect}.`,
      fix,
      scenario,
    };
  }
}

function* devices({ devices }: Workload): Generator<Violation> {
  for (const { value, at } of devices) {
    const isRule = /^[abc]( |$)/.test(value);
    const isRaw = isRule
      ? /^[ab]|^c (\*|1:[*124]\b)/.test(value)
      : /^\/dev($|\/([shv]d|xvd|nvme|mmcblk|dm-|md|loop|disk|mapper|k?mem|port|block))/.test(normalPath(value));
    const what = isRule ? `The device rule "${value}" applies` : `The device ${value} is passed in`;
    const effect = isRaw ? "read and write the host's disks or memory" : "attack its driver in the host's kernel";
    const severity = isRaw ? "critical" : hasUnknown(value) || /^c \d+:\*/.test(value) ? "medium" : "low";
    yield {
      rule: "device",
      severity,
      at,
      message: `${what}: an agent can ${effect}.`,
      fix: "Remove it, unless the work needs this device.",
      reach: reachOf(severity),
    };
  }
}

export function* isolation(workload: Workload, profile?: ProfileName): Generator<Violation> {
  const { user, tier, fragment, engineHost } = workload;
  yield* privileges(workload);
  yield* devices(workload);
  if (engineHost) {
    const isHost = /^(host\.(docker|containers)\.internal|172\.17\.0\.1)$/.test(engineHost.value);
    yield {
      rule: "runtime-socket",
      severity: isHost ? "critical" : "medium",
      at: engineHost.at,
      message: `It is pointed at the container engine on ${engineHost.value}: an agent can do whatever that API allows.`,
      fix: "Remove it, or make sure that the engine is a disposable one inside a VM.",
      scenario: "docker_socket",
      reach: isHost ? "the host" : `the engine on ${engineHost.value}`,
    };
  }
  if (user.value === "root" || (user.value === "the image's" && !fragment)) {
    const subject = user.value === "root" ? "It runs as root" : "It names no user, and most images run as root";
    yield {
      rule: "root-user",
      severity: user.value === "root" ? "medium" : "low",
      at: user.at,
      message: `${subject}: an agent that gets out is root on the host.`,
      fix: wording(workload, {
        docker: "Run it as another user: --user 1000:1000",
        compose: 'Set user: "1000:1000".',
        kubernetes: "Set runAsNonRoot: true and a runAsUser, or hostUsers: false.",
        oci: "Set process.user.uid, or map root in a user namespace.",
      }),
    };
  }
  if (profile && !fragment && !PROFILES[profile].tiers.includes(tier.value)) {
    const { floor, purpose } = PROFILES[profile];
    const runtime = floor === "gvisor" ? "runsc" : "kata";
    yield {
      rule: "weak-tier",
      severity: "high",
      at: tier.at,
      message: `It runs on the ${tier.value} tier, and ${purpose} needs ${floor}: one bug in what it shares with the host lets an agent out.`,
      fix: wording(workload, {
        docker: `Run it with --runtime ${runtime}.`,
        compose: `Set runtime: ${runtime}.`,
        kubernetes: `Set a runtimeClassName whose handler is ${runtime}.`,
        cofferdam: `Set profile: ${profile}.`,
      }),
    };
  }
}
