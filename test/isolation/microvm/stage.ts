/** Starts the microVM's backend by itself, or its host end with another program in the VMM's place. */
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll } from "vitest";
import { workloadTree } from "../../../src/isolation/microvm/plan.ts";
import { startVm } from "../../../src/isolation/microvm/vm.ts";
import { createProcess } from "../../../src/isolation/process.ts";
import { resolvePolicy } from "../../../src/policy/index.ts";
import { directory } from "../../conformance/harness.ts";

export { directory };

const machines = [];
afterAll(async () => {
  for (const machine of machines) machine.stop();
  await Promise.all(machines.map(({ gone }) => gone));
});

export function kept(machine) {
  machines.push(machine);
  return machine;
}

/** A workspace at /work, over `lower`. Without cgroups, unless `enforced` says otherwise. */
export function specFor({ lower = directory(), policy = {}, enforced = [], ...rest } = {}) {
  const resolved = resolvePolicy({ isolation: "microvm", workspace: { path: lower } });
  const closing = (handle) => handle.unref();
  return {
    ...{ mounts: [], toolchains: [], files: {}, seeds: {}, hidden: [], home: { path: "/home/agent" } },
    overlays: [{ path: "/work", lower: [lower], upper: directory(), work: directory() }],
    scratch: directory(),
    policy: { ...resolved, ...policy },
    limits: { ...resolved.limits, memory: 200 * 2 ** 20, disk: 2 ** 25 },
    cgroups: { create: () => ({ join: [], counters: [], enforced }) },
    on: { listener: closing, resolver: closing, packet() {}, flood() {}, limit() {}, violation() {} },
    progress() {},
    ...rest,
  };
}

export function spawnIn(machine, script) {
  const request = { argv: ["/bin/sh", "-c", script], cwd: "/work", env: { PATH: "/usr/bin:/bin" } };
  return createProcess(machine.channel.prepare(request));
}

export async function sh(machine, script) {
  const { stdout, stderr } = spawnIn(machine, script);
  return (await Promise.all([text(stdout), text(stderr)])).join("");
}

/** The run's real tree and host end, with `program` for a VMM. */
export function startWith(spec, [program, ...args], { deadline = 30_000, settle = undefined } = {}) {
  const nothing = async () => {};
  const driver = { name: "qemu", arguments: () => args, connect: async () => ({ boot: nothing }) };
  const empty = join(directory({ empty: "" }), "empty");
  return startVm(spec, {
    vmm: { driver, program: realpathSync(program), kvm: false },
    shape: { memoryMib: 128, cpus: 1, sealed: false, root: false },
    from: { kernel: empty, initramfs: empty, memory: empty, commandLine: "" },
    linked: true,
    deadline,
    tree: (extra) => workloadTree(spec, extra, false),
    settle,
  });
}
