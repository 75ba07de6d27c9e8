/** Namespaces, no capabilities and a seccomp allowlist, on the host's kernel. The helper is the whole runtime. */
import { existsSync } from "node:fs";
import type { Backend } from "./backend.ts";
import { isPrivileged, singleId } from "./ids.ts";
import { launch, type Step } from "./launch.ts";
import { deviceSteps, GUEST_HELPER, planTree, ROOTFS } from "./tree.ts";

/** Files of /proc that describe the host rather than the sandbox. */
const MASKED = [
  "keys",
  "key-users",
  "cmdline",
  "bootconfig",
  "kallsyms",
  "modules",
  "interrupts",
  "timer_list",
  "sched_debug",
  "latency_stats",
];
/** Runtimes count processors here. */
const CPUS = "/sys/devices/system/cpu";
const DEV = `${ROOTFS}/dev`;

function devices(memory: number): Step[] {
  return [
    ...deviceSteps(DEV),
    ["mount", `${DEV}/pts`, "devpts", "newinstance,ptmxmode=0666,mode=0620,max=512"],
    ["mount", `${DEV}/shm`, "tmpfs", `mode=1777,size=${memory}`],
    ["link", `${DEV}/ptmx`, "pts/ptmx"],
    ["link", `${DEV}/fd`, "/proc/self/fd"],
    ...["stdin", "stdout", "stderr"].map((name, fd) => ["link", `${DEV}/${name}`, `/proc/self/fd/${fd}`]),
    ["seal", DEV],
  ];
}

export const container: Backend = {
  tier: "container",
  capabilities: {
    sharesKernel: true,
    logs: ["dns", "egress", "credential", "limit", "exec", "syscall", "file"],
    programs: "linux",
    images: true,
    snapshots: "files",
  },
  start(spec) {
    const { pids, disk, memory } = spec.limits;
    const renames = isPrivileged() ? [] : [["serve-renames"]];
    return launch(spec, {
      tasks: pids + 1,
      pids: ({ enforced }) => (enforced.includes("pids") ? "cgroup" : "rlimit"),
      namespaces: singleId(spec.policy),
      steps({ enforced }) {
        // The rlimit counts the guest, the keeper's two threads and a rename server, where the recorder is not that.
        const tasks = enforced.includes("pids") ? 0 : pids + 3 + (spec.recording?.calls ? 0 : renames.length);
        const cpus = existsSync(CPUS) ? [["bind", ROOTFS + CPUS, CPUS, "ro"]] : [];
        return [
          ...planTree(spec, [...devices(memory), ...cpus]),
          ...MASKED.map((name) => ["mask", `/proc/${name}`]),
          // Through /proc/self/mem, Wasm code that can only write files could run native code.
          ...(spec.policy.isolation === "wasm" ? [["cover", "/proc"]] : []),
          ...(spec.image?.root ? [["mapped-root"]] : []),
          ...renames,
          // The watchdog counts all but the keeper.
          ["watch-tasks", Math.max(tasks - 2, 0)],
          // In a mapped root's own namespace, the rlimit counts only the guest besides.
          ["container", GUEST_HELPER, "guest", tasks && spec.image?.root ? pids + 1 : tasks, disk],
        ];
      },
    });
  },
};
