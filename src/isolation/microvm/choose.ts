/** Which VMM runs a guest. Only a boot tells whether KVM works, so a boot that fails on it is remembered. */
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { cacheDirectory, discard, entries } from "./cache.ts";
import { firecracker } from "./firecracker.ts";
import { kernelName } from "./kernel.ts";
import { qemu } from "./qemu.ts";
import { digest, findVmm, identityOf, mayOpenKvm, type Vmm } from "./vmm.ts";

const markOf = (kind: "failed" | "trusted", vmm: Vmm) =>
  join(cacheDirectory(), `${kind}-${digest(identityOf(vmm), kernelName())}`);
/** The one that `vetFirecracker` is trying. */
let onTrial: Vmm | undefined;

/** All that are installed, the best first. */
export function installedVmms(untrusted: string[]): Vmm[] {
  if (process.arch !== "x64") {
    throw new CofferdamError("isolation", "the microvm tier runs only on x86-64", { fix: "Use --isolation gvisor." });
  }
  const programs = { qemu: findVmm("qemu-system-x86_64", untrusted), firecracker: findVmm("firecracker", untrusted) };
  return [
    { driver: firecracker, kvm: true },
    { driver: qemu, kvm: true },
    { driver: qemu, kvm: false },
  ].flatMap(({ driver, kvm }) => {
    const program = programs[driver.name];
    return program && (!kvm || mayOpenKvm()) ? [{ driver, program, kvm }] : [];
  });
}

export function usableVmms(untrusted: string[]): Vmm[] {
  if (onTrial) return [onTrial];
  return installedVmms(untrusted).filter(
    (vmm) => !existsSync(markOf("failed", vmm)) && (vmm.driver !== firecracker || existsSync(markOf("trusted", vmm))),
  );
}

export function rememberFailure(vmm: Vmm, cause: string): void {
  writeFileSync(markOf("failed", vmm), cause);
}

/** The next start probes KVM again. */
export function forgetFailures(): void {
  for (const { path } of entries("failed-")) discard(path);
}

/**
 * Runs `pass` with Firecracker as the only VMM, and trusts that from then on unless it rejects. Gives false where
 * Firecracker or KVM is absent. Nothing else in this process may start a microVM meanwhile.
 */
export async function vetFirecracker(pass: () => Promise<void>): Promise<boolean> {
  const vmm = installedVmms([process.cwd()]).find(({ driver }) => driver === firecracker);
  if (!vmm) return false;
  for (const kind of ["failed", "trusted"] as const) rmSync(markOf(kind, vmm), { force: true });
  onTrial = vmm;
  try {
    await pass();
  } finally {
    onTrial = undefined;
  }
  writeFileSync(markOf("trusted", vmm), "");
  return true;
}
