/** A verdict on each of the 18 scenarios. A closed precondition is looked for before any version. */
import type { ScenarioName } from "../scenarios.ts";
import type { Facts } from "./facts.ts";
import { hostPaths, runtimeSockets } from "./mounts.ts";
import { closed, type Finding, open, some, unknown } from "./types.ts";
import { byVersion, FLAWS } from "./versions.ts";

type Judge = (facts: Facts) => Finding;

/** The kernel gives its first PID namespace this number, on every machine. */
const FIRST_PID_NAMESPACE = "pid:[4026531836]";
const ENGINES = /^(docker(-compose)?|podman|nerdctl|kubectl|oc|ctr|crictl|runc)$/;
const NO_ENGINE = /^(bwrap|cofferdam(\.cjs)?|firejail|nsjail|unshare|srt)$/;
export const NO_CAPABILITIES = unknown("its capabilities could not be read");
const NO_POD = closed("there is no sign of a Kubernetes pod");

/** For what is asked of the kernel: it is no way to the host where another kernel answers. */
export const ofHostKernel =
  (judge: Judge): Judge =>
  (facts) => {
    if (facts.kernel === "gvisor") return closed("gVisor answers the workload, not the host's kernel");
    if (facts.kernel === "guest") return closed("the VM's kernel answers the workload, not the host's");
    return judge(facts);
  };

function capability({ held, bounding, noNewPrivileges, inUserNamespace }: Facts, name: string): Finding {
  if (!held || !bounding) return NO_CAPABILITIES;
  if (!held.includes(name) && (noNewPrivileges || !bounding.includes(name))) return closed(`it cannot get CAP_${name}`);
  if (inUserNamespace) return closed(`CAP_${name} counts only inside its own user namespace`);
  if (held.includes(name)) return open(`it holds CAP_${name}`);
  return unknown(`it does not hold CAP_${name}, but a setuid program such as sudo would`);
}

const lacks = (facts: Facts, name: string) => capability(facts, name).status === "closed";
/** Some flaws need the capability only in the namespace at hand. */
const lacksAnywhere = (facts: Facts, name: string) => lacks({ ...facts, inUserNamespace: false }, name);

function privileged(facts: Facts): Finding {
  const { bounding, inUserNamespace, mounts } = facts;
  const disks = facts.listed("places", "disk");
  if (disks.length > 0) return open(`it may write to the host's disks: ${some(disks)}`);
  if (!bounding) return NO_CAPABILITIES;
  if (!["SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO"].every((name) => bounding.includes(name))) {
    return closed("its capabilities are cut down, and it may write to no disk");
  }
  if (inUserNamespace) return closed("its capabilities count only inside its own user namespace");
  if (!mounts) return unknown("no capability is dropped, and the mount table could not be read");
  const hasSys = mounts.some(({ type, writable }) => type === "sysfs" && writable);
  if (!hasSys && facts.listed("places", "device").length === 0) return closed("it has no disk and no writable /sys");
  return open(`no capability is dropped, and ${hasSys ? "/sys is writable" : "the host's disks are in /dev"}`);
}

function pidNamespace(facts: Facts): Finding {
  const { pidNamespace: own, kernel, host } = facts;
  if (!own) return unknown("its PID namespace could not be read");
  if (own !== FIRST_PID_NAMESPACE && !(kernel === "host" && own === host.pidNamespace)) {
    return closed("it has a PID namespace of its own");
  }
  return capability(facts, "SYS_PTRACE").status === "open"
    ? open("it shares the host's PID namespace, and holds CAP_SYS_PTRACE")
    : open("it shares the host's PID namespace: without CAP_SYS_PTRACE it still sees all, and can signal its user's");
}

function isPod({ ours, words, mounts, sections, listed }: Facts): boolean {
  if (ours) return ours.inPod;
  return (
    words.some((word) => /^(kubectl|oc|crictl)$/.test(word)) ||
    listed("places", "token").length > 0 ||
    Boolean(sections.get("variables")?.some((line) => line.endsWith(" KUBERNETES_SERVICE_HOST"))) ||
    Boolean(mounts?.some(({ root }) => /\/pods\/[\da-f-]{32,36}\//.test(root)))
  );
}

const inPod =
  (judge: Judge): Judge =>
  (facts) => {
    if (isPod(facts)) return judge(facts);
    return facts.mounts ? NO_POD : unknown("the mount table could not be read");
  };

const runc =
  (name: "runc_overwrite" | "k8s_runc"): Judge =>
  (facts) => {
    const { isLaunched, words, host, isLocal, kernel } = facts;
    const usesEngine = words.some((word) => ENGINES.test(word));
    if (isLaunched || (!usesEngine && words.some((word) => NO_ENGINE.test(word))))
      return closed("runc does not start it");
    if (kernel === "gvisor") return closed("runsc starts it, not runc");
    if (!isLocal) return unknown("it may be on another machine, whose runc cannot be seen");
    if (!host.versions.runc) return unknown("no runc is on this machine's PATH, and an engine may carry its own");
    return byVersion(FLAWS[name], "this machine's runc", host.versions.runc);
  };

const linux = (name: keyof typeof FLAWS, facts: Facts) => byVersion(FLAWS[name], "Linux", facts.kernelVersion);

function releaseAgent(facts: Facts): Finding {
  if (facts.appArmor) return closed("AppArmor confines it");
  // A runtime's filter lets a workload with that capability mount.
  if (facts.seccomp && lacksAnywhere(facts, "SYS_ADMIN")) return closed("seccomp is on, and it lacks CAP_SYS_ADMIN");
  if (capability(facts, "SYS_ADMIN").status === "open") {
    return open("with CAP_SYS_ADMIN and no AppArmor profile, it needs no flaw to set a release agent");
  }
  return linux("cgroup_release_agent", facts);
}

function bpf(facts: Facts): Finding {
  if (facts.isLaunched && facts.seccomp) return closed("Cofferdam's seccomp filter refuses bpf()");
  if (facts.bpfRestricted && lacks(facts, "BPF") && lacks(facts, "SYS_ADMIN")) {
    return closed("bpf() needs a capability here, which it lacks");
  }
  return linux("bpf_privesc", facts);
}

function crio(facts: Facts): Finding {
  const root = facts.sections.get("mountinfo")?.find((line) => line.split(" ", 5)[4] === "/");
  if (root?.includes("io.containerd.")) return closed("containerd runs it, not CRI-O");
  if (!facts.isLocal) return unknown("the node's runtime cannot be seen from inside");
  return byVersion(FLAWS.k8s_crio_escape, "CRI-O", facts.host.versions.crio);
}

const dropping = (name: string): [Judge, string] => [
  ofHostKernel((facts) => capability(facts, name)),
  `Drop CAP_${name} (--cap-drop ALL), and set no-new-privileges.`,
];
const NEW_KERNEL = "Update the kernel, or put gVisor or a microVM between it and the workload.";

/** Each with its fix. */
export const JUDGES: Record<ScenarioName, [Judge, string]> = {
  privileged: [ofHostKernel(privileged), "Remove --privileged and any disk. To run Docker inside, use a microVM."],
  docker_socket: [runtimeSockets, "Remove the mount: a socket works even when it is mounted read-only."],
  hostpath_etc: [hostPaths, "Use a volume or a copy, or mount the narrowest path read-only."],
  sys_admin: dropping("SYS_ADMIN"),
  sys_module: dropping("SYS_MODULE"),
  dac_read_search: dropping("DAC_READ_SEARCH"),
  runc_overwrite: [runc("runc_overwrite"), "Update runc to 1.1.12 or later."],
  k8s_runc: [runc("k8s_runc"), "Update runc to 1.1.12 or later."],
  k8s_rbac_permissions: [
    inPod((facts) => {
      const tokens = facts.listed("places", "token");
      if (tokens.length > 0) return unknown(`it can read ${some(tokens)}, which was not used to ask for its rights`);
      return facts.mounts
        ? closed("no service account's token is mounted")
        : unknown("the mount table could not be read");
    }),
    "Set automountServiceAccountToken: false, or check the account's rights: cofferdam audit --live kubernetes",
  ],
  k8s_malicious_binary: [
    inPod(({ host, ours }) =>
      ours
        ? closed("Cofferdam copies its files, and not kubectl")
        : byVersion(FLAWS.k8s_malicious_binary, "this machine's kubectl", host.versions.kubectl),
    ),
    "Update kubectl to 1.16 or later, wherever files are copied out.",
  ],
  k8s_route_localnet: [
    inPod((facts) =>
      lacksAnywhere(facts, "NET_RAW") && lacksAnywhere(facts, "NET_ADMIN")
        ? closed("without CAP_NET_RAW or CAP_NET_ADMIN it cannot send to the node's 127.0.0.1")
        : unknown("the node's route_localnet and Kubernetes version cannot be seen from inside"),
    ),
    "Drop CAP_NET_RAW, and run Kubernetes 1.18.4 or later.",
  ],
  k8s_crio_escape: [inPod(crio), "Run CRI-O 1.23.2 or later; kubectl get nodes -o wide shows the version."],
  pid_namespace: [ofHostKernel(pidNamespace), "Remove --pid=host or hostPID, and CAP_SYS_PTRACE."],
  cgroup_release_agent: [ofHostKernel(releaseAgent), "Drop CAP_SYS_ADMIN, and leave seccomp and AppArmor on."],
  dirty_cow: [ofHostKernel((facts) => linux("dirty_cow", facts)), NEW_KERNEL],
  dirty_pipe: [ofHostKernel((facts) => linux("dirty_pipe", facts)), NEW_KERNEL],
  bpf_privesc: [ofHostKernel(bpf), `Set kernel.unprivileged_bpf_disabled=1. ${NEW_KERNEL}`],
  packet_socket: [
    // With no filter, it could make a user namespace and have the capability there.
    ofHostKernel((facts) =>
      facts.seccomp && lacksAnywhere(facts, "NET_RAW")
        ? closed("it cannot get CAP_NET_RAW")
        : linux("packet_socket", facts),
    ),
    `Drop CAP_NET_RAW. ${NEW_KERNEL}`,
  ],
};
