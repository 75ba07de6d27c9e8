/** Starts a run's VM from a snapshot: a sandbox's own, or the cached one of a guest that has just booted. */
import { CofferdamError } from "../../errors.ts";
import type { Cgroups } from "../../policy/ports.ts";
import { PROFILES } from "../../policy/profiles.ts";
import type { Machine, MachineSpec } from "../backend.ts";
import { bootSnapshot } from "./boot.ts";
import { discard } from "./cache.ts";
import { installedVmms, rememberFailure, usableVmms } from "./choose.ts";
import { workloadTree } from "./plan.ts";
import { readManifest } from "./saved.ts";
import { GuestFailure, startVm } from "./vm.ts";
import { identityOf, type Shape, shapeFor, type Vmm } from "./vmm.ts";

const RESTORE_DEADLINE_MS = 45_000;

export interface Origin {
  vmm: Vmm;
  shape: Shape;
  from: string;
}

const refusal = (cause: string, fix: string) => new CofferdamError("isolation", cause, { fix });
const writablePaths = ({ overlays }: MachineSpec) => overlays.map(({ path }) => path);

function requireConsent({ policy }: MachineSpec, { kvm }: Vmm): void {
  if (kvm || policy.emulation || !PROFILES[policy.profile].hostile) return;
  throw refusal(
    `the "${policy.profile}" profile needs KVM, which does not work here, and QEMU's emulator is no security boundary`,
    "Give this user a /dev/kvm that works, or accept emulation in the policy: emulation: true",
  );
}

function requireKernelLimits({ policy, limits }: MachineSpec, { enforced }: Cgroups): void {
  const missing = (["memory", "pids", "cpus"] as const).filter((limit) => limits[limit] && !enforced.includes(limit));
  if (missing.length === 0 || !PROFILES[policy.profile].hostile) return;
  throw refusal(
    `the "${policy.profile}" profile needs limits that the kernel enforces, and there is no cgroup for: ${missing.join(", ")}`,
    "Run cofferdam as root, or in a systemd session that delegates those controllers.",
  );
}

export async function freshOrigin(spec: MachineSpec, sealed: boolean): Promise<Origin> {
  for (const vmm of usableVmms(writablePaths(spec))) {
    requireConsent(spec, vmm);
    const shape = shapeFor(vmm, spec, sealed);
    try {
      return { vmm, shape, from: await bootSnapshot(spec, vmm, shape) };
    } catch (error) {
      if (!vmm.kvm || !(error instanceof GuestFailure)) throw error;
      rememberFailure(vmm, error.message);
      spec.progress(`${vmm.driver.name} cannot boot a guest on this machine's KVM, and will not be tried again`);
    }
  }
  throw refusal(
    "qemu-system-x86_64: not found on PATH, and no Firecracker has passed `cofferdam doctor`",
    "Install it: sudo apt-get install qemu-system-x86",
  );
}

function savedOrigin(spec: MachineSpec, from: string, sealed: boolean): Origin {
  const anew = "Start a new sandbox, or restore the snapshot's files alone.";
  const manifest = readManifest(from);
  if (!manifest) throw refusal("the snapshot's memory is damaged, or was saved by another release", anew);
  const vmm = installedVmms(writablePaths(spec)).find((candidate) => identityOf(candidate) === manifest.vmm);
  if (!vmm) throw refusal("the VMM or the machine has changed since the snapshot was made", anew);
  requireConsent(spec, vmm);
  const { shape } = manifest;
  const wanted = shapeFor(vmm, spec, sealed);
  if (shape.sealed !== sealed || shape.root !== wanted.root || shape.memoryMib < wanted.memoryMib) {
    const cause = "the snapshot's VM has less memory than the policy asks, or another network or user";
    throw refusal(cause, "Keep its policy.");
  }
  return { vmm, shape, from };
}

/** With `verified`, it refuses unless every check for a way out passes. */
export async function startFrom(spec: MachineSpec, origin: Origin, verified: boolean): Promise<Machine> {
  let checks: Machine["checks"];
  const machine = await startVm(spec, {
    ...origin,
    linked: !origin.shape.sealed,
    deadline: RESTORE_DEADLINE_MS,
    tree(extra, cgroups) {
      requireKernelLimits(spec, cgroups);
      return workloadTree(spec, extra, verified);
    },
    async settle(control, monitor) {
      if (!verified) return;
      checks = { "vmm-has-no-network-device": (await monitor.networkDevices()) === 0, ...(await control.checks()) };
      const failed = Object.keys(checks).filter((name) => !checks?.[name]);
      if (failed.length === 0) return;
      throw refusal(`the sandbox may have a way out, so nothing was run: ${failed.join(", ")} failed`, "Report this.");
    },
  });
  return { ...machine, checks };
}

export async function start(spec: MachineSpec): Promise<Machine> {
  const { sealed } = PROFILES[spec.policy.profile];
  if (spec.restore) return startFrom(spec, savedOrigin(spec, spec.restore, sealed), sealed);
  const origin = await freshOrigin(spec, sealed);
  return startFrom(spec, origin, sealed).catch((error) => {
    // It may be damaged in a way that its manifest does not show.
    if (error instanceof GuestFailure) discard(origin.from);
    throw error;
  });
}
