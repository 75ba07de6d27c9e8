/** gVisor's kernel between the workload and the host's. runsc itself runs in our namespaces, with no route or home. */
import { chmodSync, existsSync, mkdirSync } from "node:fs";
import type { Server } from "node:net";
import { basename, dirname, join } from "node:path";
import { HELPER_PATH } from "../paths.ts";
import type { Backend, MachineSpec } from "./backend.ts";
import { Connections } from "./connections.ts";
import { HOSTNAME } from "./etc.ts";
import { isPrivileged, severalIds, WORKLOAD_ID } from "./ids.ts";
import { type Engine, launch, type Step } from "./launch.ts";
import { chooseFlags, findRunsc, flagHelp, needsPreload } from "./runsc.ts";
import { deviceSteps, GUEST_HELPER, hostRoot, planTree, ROOTFS, SYSTEM_DIRECTORIES } from "./tree.ts";

/** runsc starts as its namespace's root, and runs its kernel as nobody. */
const ENGINE_IDS = [0, 65_533, 65_534];
/** A guest thread can cost the host two: one in gVisor's kernel and one in a stub. */
const HOST_TASKS = { each: 4, fixed: 256 };
const PRELOAD = "/.cofferdam/gvisor-preload.so";
const OPEN_FILES = 65_536;

function bundle({ limits, overlays, mounts, home, image }: MachineSpec, isOld: boolean): string {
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
      args: [
        GUEST_HELPER,
        ...(image?.root ? ["as-root"] : []),
        "guest",
        `${limits.pids + 1}`,
        `${limits.disk}`,
        isOld ? "old-gvisor" : "gvisor",
      ],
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

function engineSteps(spec: MachineSpec, runsc: string, outbox: string): Step[] {
  const companions = join(dirname(runsc), "gvisor-bin");
  return [
    ["bind", "/runsc", runsc, "ro"],
    ["bind", "/helper", HELPER_PATH, "ro"],
    ["bind", "/checkpoint", outbox, "rw"],
    ...(spec.restore ? [["bind", "/restore", spec.restore, "ro"]] : []),
    // Restored processes go on with the guest and the library that they were saved with.
    ["bind", ROOTFS + PRELOAD, join(spec.restore ?? dirname(HELPER_PATH), basename(PRELOAD)), "ro"],
    ...(spec.restore ? [["bind", ROOTFS + GUEST_HELPER, join(spec.restore, basename(GUEST_HELPER)), "ro"]] : []),
    ...(existsSync(companions) ? [["bind", "/gvisor-bin", companions, "ro"]] : []),
    ...SYSTEM_DIRECTORIES.map((path) => ["link", path, hostRoot(spec) + path]),
    ...deviceSteps("/dev"),
    ...["/run", "/tmp"].map((path) => ["mount", path, "tmpfs", "mode=1777,size=16m"]),
    // runsc takes a namespace that shows this directory for the host's own, and refuses to use it.
    ["cover", "/proc/sys/net/core"],
  ];
}

export const gvisor: Backend = {
  tier: "gvisor",
  capabilities: {
    sharesKernel: false,
    logs: ["dns", "egress", "credential", "limit", "exec", "syscall", "file"],
    programs: "linux",
    images: true,
    snapshots: "memory",
  },
  async start(spec) {
    const runsc = findRunsc(spec.overlays.map(({ path }) => path));
    const ids = severalIds(ENGINE_IDS, spec.policy);
    const renames = isPrivileged() ? [] : [["serve-renames"]];
    const help = flagHelp(runsc);
    const flags = chooseFlags(help, renames.length > 0);
    // native/record/session.c writes it.
    if (spec.recording?.calls) flags.push("--pod-init-config=/run/trace.json");
    // gVisor covers an empty /tmp with memory, where a large build would not fit.
    const files = {
      ...spec.files,
      "/tmp/.cofferdam": "",
      ...(needsPreload(help) && { "/etc/ld.so.preload": `${PRELOAD}\n` }),
    };
    // runsc has an id of its own on the host. The scratch directory keeps everyone else out.
    const outbox = join(spec.scratch, "checkpoint");
    mkdirSync(outbox);
    chmodSync(outbox, 0o777);
    const configuration = ["file", "/bundle/config.json", bundle(spec, needsPreload(help)), "644"];
    const engine: Engine = {
      tasks: Math.min(spec.limits.pids * HOST_TASKS.each + HOST_TASKS.fixed, 4_000_000),
      pids: () => "gvisor",
      namespaces: ids,
      steps: () => [
        ...planTree({ ...spec, files }, [...engineSteps(spec, runsc, outbox), configuration]),
        ...renames,
        ["hasten-runsc"],
        ...(flags.includes("--platform=ptrace") ? [["traced-stubs"]] : []),
        ["engine", "/helper", "runsc", spec.restore ? "/restore" : "", "/runsc", "--root=/run/runsc", ...flags],
      ],
    };
    const recent = new Connections();
    const listener = (server: Server) => spec.on.listener(server.on("connection", recent.note));
    const machine = await launch({ ...spec, on: { ...spec.on, listener } }, engine);
    return {
      ...machine,
      resume() {
        recent.resumed();
        return machine.resume();
      },
      checkpoint: async (...request) =>
        (await import("./checkpoint.ts")).checkpoint(machine, recent, outbox, ...request),
    };
  },
};
