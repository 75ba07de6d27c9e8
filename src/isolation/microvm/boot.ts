/** Boots a guest that holds nothing of any run, and saves it. Every sandbox starts as a copy of such a snapshot. */
import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import { HELPER_PATH } from "../../paths.ts";
import type { MachineEvents, MachineSpec } from "../backend.ts";
import { cacheDirectory, cached, discard, entries } from "./cache.ts";
import { initramfs } from "./initramfs.ts";
import { decompressKernel, guestKernel, kernelName } from "./kernel.ts";
import { emptyTree } from "./plan.ts";
import { readManifest } from "./saved.ts";
import { startVm, type VmPlan } from "./vm.ts";
import { digest, identityOf, labelOf, MIB, type Shape, type Vmm } from "./vmm.ts";

/** On KVM that works, a boot takes about a second. Where it does not, the guest hangs. */
const DEADLINE_MS = { kvm: 10_000, eachGib: 125, emulated: 55_000 };
const KEPT_SNAPSHOTS = 12;
const COMMAND_LINE =
  "console=ttyS0 loglevel=1 panic=-1 pci=off edd=off swiotlb=noforce cryptomgr.notests no_timer_check audit=0 lsm=landlock";
/** An emulator does not speculate, and translates a library again for each address that it is loaded at. */
const EMULATED = "mitigations=off norandmaps init_on_alloc=0 randomize_kstack_offset=off tsc=reliable";

const nothing = () => {};
const UNHEARD: MachineEvents = {
  ...{ listener: nothing, resolver: nothing, packet: nothing },
  ...{ flood: nothing, limit: nothing, violation: nothing },
};

function commandLine({ driver, kvm }: Vmm, { sealed, root }: Shape): string {
  const emulation = () => `${EMULATED} tsc_early_khz=${execFileSync(HELPER_PATH, ["tsc"])}`;
  const forInit = [sealed ? "sealed=1" : [], root ? "mapped=1" : [], "-- init"];
  return [COMMAND_LINE, driver.commandLine, kvm ? [] : emulation(), ...forInit].flat().join(" ");
}

async function bootFiles(vmm: Vmm, shape: Shape, guest: string, work: string): Promise<VmPlan["from"]> {
  function put(name: string, content: Buffer | string): string {
    const path = join(work, name);
    writeFileSync(path, content);
    chmodSync(path, 0o644);
    return path;
  }
  const image = readFileSync(join(guest, "vmlinuz"));
  const unused = vmm.driver.name === "qemu" ? "vsock" : "virtio_console";
  const memory = put("memory", "");
  truncateSync(memory, shape.memoryMib * MIB);
  return {
    kernel: put("kernel", vmm.driver.needsElf ? await decompressKernel(image) : image),
    initramfs: put(
      "initramfs",
      initramfs(join(guest, "modules"), (name) => !name.includes(unused)),
    ),
    memory,
    commandLine: commandLine(vmm, shape),
  };
}

async function bootAndSave(spec: MachineSpec, vmm: Vmm, shape: Shape, entry: string, work: string): Promise<void> {
  const guest = await guestKernel(spec.progress);
  spec.progress(`booting the guest, once for this tenant and memory limit (${labelOf(vmm)})`);
  // The run's own limits are for its workload. The watchdog holds this boot to the guest's size.
  const own = {
    on: UNHEARD,
    scratch: work,
    restore: undefined,
    limits: { memory: spec.limits.memory, pids: 0, disk: MIB },
    recording: undefined,
    cgroups: { create: () => ({ join: [], counters: [], enforced: [] }) },
  };
  const machine = await startVm(
    { ...spec, ...own },
    {
      ...{ vmm, shape, from: await bootFiles(vmm, shape, guest, work), linked: false },
      deadline: vmm.kvm ? DEADLINE_MS.kvm + (shape.memoryMib >> 10) * DEADLINE_MS.eachGib : DEADLINE_MS.emulated,
      tree: (extra) => [...emptyTree(), ...extra],
      async settle(control) {
        await control.hear("guest booted");
        control.declareReady();
      },
    },
  );
  try {
    await machine.checkpoint(entry);
  } catch (cause) {
    throw new CofferdamError("isolation", messageOf(cause), { fix: `Free some space in ${cacheDirectory()}`, cause });
  } finally {
    machine.stop();
    await machine.gone;
  }
  for (const { path } of entries("boot-").slice(KEPT_SNAPSHOTS - 1)) discard(path);
}

/** The directory of an intact snapshot of a guest that has just booted. */
export async function bootSnapshot(spec: MachineSpec, vmm: Vmm, shape: Shape): Promise<string> {
  // Copies share pages, which can be timed, and their kernel's addresses and keys. So no two tenants have the same one.
  const settings = JSON.stringify([spec.policy.tenant, shape, COMMAND_LINE, EMULATED]);
  const name = `boot-${digest(identityOf(vmm), kernelName(), settings, readFileSync(HELPER_PATH))}`;
  const find = () => cached(name, (entry, work) => bootAndSave(spec, vmm, shape, entry, work));
  const directory = await find();
  if (readManifest(directory)) {
    utimesSync(directory, new Date(), new Date());
    return directory;
  }
  spec.progress("the guest's cached snapshot is damaged, and is made again");
  discard(directory);
  return find();
}
