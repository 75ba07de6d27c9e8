/** What QEMU and Firecracker have in common. Both get the same guest and the same link, so a driver is small. */
import { createHash } from "node:crypto";
import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { availableParallelism, cpus, release } from "node:os";
import { findProgram, hostPath, leadsThrough } from "../../programs.ts";
import type { MachineSpec } from "../backend.ts";
import type { Sockets } from "./sockets.ts";

export const MIB = 2 ** 20;
/** The guest's kernel needs this much beside the workload's memory, and a fortieth more to keep track of it. */
const KERNEL_MIB = 128;
const MOST_CPUS = 32;

/** Paths as the VMM sees them. native/vm/host.c has those below /vm too. */
export const INSIDE = {
  sockets: "/vm",
  link: "/vm/link",
  saved: "/vm/saved",
  kernel: "/guest/kernel",
  initramfs: "/guest/initramfs",
  memory: "/guest/memory",
  state: "/guest/state",
  files: "/guest/files",
} as const;
/** Firecracker adds the vsock port to the link's name, and QEMU is told the same. */
export const LINK_SOCKET = `${INSIDE.link}_1024`;

/** What a snapshot fixes. */
export interface Shape {
  memoryMib: number;
  cpus: number;
  /** The guest has no network. */
  sealed: boolean;
  /** The workload is its image's root. */
  root: boolean;
}

/** A VMM that is running. */
export interface Monitor {
  boot(commandLine: string): Promise<void>;
  /** `directory` is the host's name for where INSIDE.state and INSIDE.memory are. */
  restore(directory: string): Promise<void>;
  /** Leaves the guest stopped, and its state in INSIDE.saved. */
  save(): Promise<void>;
  resume(): Promise<void>;
  /** As the VMM itself reports them. */
  networkDevices(): Promise<number>;
}

export interface Driver {
  name: "qemu" | "firecracker";
  /** It boots only a kernel that is not compressed. */
  needsElf: boolean;
  /** It runs from a memory file even when it boots, and leaves saving that to the helper. */
  mapsMemory: boolean;
  commandLine: string;
  /** With `commandLine` it is to boot, and without, to restore. */
  arguments(vmm: Vmm, shape: Shape, commandLine?: string): string[];
  /** Called before the VMM starts. */
  connect(sockets: Sockets, shape: Shape): Promise<Monitor>;
}

export interface Vmm {
  driver: Driver;
  program: string;
  kvm: boolean;
}

export const labelOf = ({ driver, kvm }: Vmm) => `${driver.name}${kvm ? "" : ", emulated"}`;

export function digest(...parts: (string | Uint8Array)[]): string {
  return parts
    .reduce((hash, part) => hash.update(part), createHash("sha256"))
    .digest("hex")
    .slice(0, 32);
}

/** Changes when a snapshot, or a probe's answer, may no longer hold. */
export function identityOf(vmm: Vmm): string {
  const { size, mtimeMs } = statSync(vmm.program);
  return digest(JSON.stringify([labelOf(vmm), vmm.program, size, mtimeMs, cpus()[0]?.model, vmm.kvm && release()]));
}

/** `untrusted` are directories that a workload or a cloned repository can put programs in. */
export function findVmm(name: string, untrusted: string[]): string | undefined {
  const program = hostPath()
    .map((directory) => findProgram(name, [directory]))
    .find((path) => path && !untrusted.some((directory) => leadsThrough(path, directory)));
  return program && realpathSync(program);
}

export function mayOpenKvm(): boolean {
  try {
    accessSync("/dev/kvm", constants.R_OK | constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Sizes are rounded up, so that similar limits share a cached snapshot. The guest holds the exact one. */
export function shapeFor({ kvm }: Vmm, { limits, image }: MachineSpec, sealed: boolean): Shape {
  const memoryMib = (Math.ceil((limits.memory / MIB / KERNEL_MIB) * 1.025) + 1) * KERNEL_MIB;
  // Emulated processors that wake each other are slower than one alone.
  const cpus = kvm ? Math.min(Math.ceil(limits.cpus ?? Infinity), availableParallelism(), MOST_CPUS) : 1;
  return { memoryMib, cpus, sealed, root: image?.root ?? false };
}
