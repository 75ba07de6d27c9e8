/** gVisor's kernel between the workload and the host's. runsc itself runs in our namespaces, with no route or home. */
import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { HELPER_PATH } from "../paths.ts";
import type { Backend, MachineSpec } from "./backend.ts";
import { HOSTNAME } from "./etc.ts";
import { isPrivileged, severalIds, WORKLOAD_ID } from "./ids.ts";
import { launch, type Step } from "./launch.ts";
import { chooseFlags, findRunsc, flagHelp, needsPreload } from "./runsc.ts";
import { deviceSteps, GUEST_HELPER, planTree, ROOTFS, SYSTEM_DIRECTORIES } from "./tree.ts";

/** runsc starts as its namespace's root, and runs its kernel as nobody. */
const ENGINE_IDS = [0, 65_533, 65_534];
/** A guest thread can cost the host two: one in gVisor's kernel and one in a stub. */
const HOST_TASKS = { each: 4, fixed: 256 };
const PRELOAD = "/.cofferdam/gvisor-preload.so";
const OPEN_FILES = 65_536;

function bundle({ limits, overlays, mounts, home }: MachineSpec): string {
  // gVisor caches the root as its own, but looks again at these, which the host may change during a run.
  const shared = [
    ...overlays.map(({ path }) => path),
    ...mounts.map(({ target }) => target),
    ...(home.source ? [home.path] : []),
  ];
  return JSON.stringify({
    ociVersion: "1.0.0",
    hostname: HOSTNAME,
    // The host's mounts keep it read-only, which holds even if gVisor does not.
    root: { path: ROOTFS, readonly: false },
    process: {
      user: { uid: WORKLOAD_ID, gid: WORKLOAD_ID },
      args: [GUEST_HELPER, "guest", `${limits.pids + 1}`, `${limits.disk}`, "gvisor"],
      env: ["HOME=/"],
      cwd: "/",
      capabilities: {},
      noNewPrivileges: true,
      rlimits: [{ type: "RLIMIT_NOFILE", soft: OPEN_FILES, hard: OPEN_FILES }],
    },
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      { destination: "/dev/shm", type: "tmpfs", source: "shm", options: ["mode=1777"] },
      ...shared.sort().map((path) => ({ destination: path, type: "bind", source: ROOTFS + path, options: ["rbind"] })),
    ],
    linux: {
      namespaces: [
        ...["pid", "ipc", "uts", "mount"].map((type) => ({ type })),
        { type: "network", path: "/proc/self/ns/net" },
      ],
    },
  });
}

function engineSteps(spec: MachineSpec, runsc: string): Step[] {
  const companions = join(dirname(runsc), "gvisor-bin");
  return [
    ["bind", "/runsc", runsc, "ro"],
    ["bind", ROOTFS + PRELOAD, join(dirname(HELPER_PATH), basename(PRELOAD)), "ro"],
    ...(existsSync(companions) ? [["bind", "/gvisor-bin", companions, "ro"]] : []),
    ...SYSTEM_DIRECTORIES.map((path) => ["link", path, ROOTFS + path]),
    ...deviceSteps("/dev"),
    ...["/run", "/tmp"].map((path) => ["mount", path, "tmpfs", "mode=1777,size=16m"]),
    ["file", "/bundle/config.json", bundle(spec), "644"],
    // runsc takes a namespace that shows this directory for the host's own, and refuses to use it.
    ["cover", "/proc/sys/net/core"],
  ];
}

export const gvisor: Backend = {
  tier: "gvisor",
  capabilities: { sharesKernel: false, logs: ["dns", "egress", "credential", "limit"] },
  start(spec) {
    const runsc = findRunsc(spec.overlays.map(({ path }) => path));
    const ids = severalIds(ENGINE_IDS);
    const renames = isPrivileged() ? [] : [["serve-renames"]];
    const help = flagHelp(runsc);
    const flags = chooseFlags(help, renames.length > 0);
    // gVisor covers an empty /tmp with memory, where a large build would not fit.
    const files = {
      ...spec.files,
      "/tmp/.cofferdam": "",
      ...(needsPreload(help) && { "/etc/ld.so.preload": `${PRELOAD}\n` }),
    };
    return launch(spec, {
      tasks: Math.min(spec.limits.pids * HOST_TASKS.each + HOST_TASKS.fixed, 4_000_000),
      pids: () => "gvisor",
      steps: () => [
        ...ids,
        ...planTree({ ...spec, files }, engineSteps(spec, runsc)),
        ...renames,
        ["hasten-runsc"],
        ...(flags.includes("--platform=ptrace") ? [["traced-stubs"]] : []),
        ["engine", "/runsc", "--root=/run/runsc", ...flags, "run", "--bundle=/bundle", "sandbox"],
      ],
    });
  },
};
