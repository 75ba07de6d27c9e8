import { CofferdamError } from "../errors.ts";
import type { Isolation, Policy } from "../policy/types.ts";
import type { Backend } from "./backend.ts";
import { container } from "./container.ts";
import { gvisor } from "./gvisor.ts";
import { microvm } from "./microvm/index.ts";
import { wasm } from "./wasm/index.ts";

export type { Backend, Capabilities, Enforcers, Limit, Machine, MachineEvents, View } from "./backend.ts";
export { USER } from "./etc.ts";
export { createProcess, type SandboxProcess } from "./process.ts";
export type { Observation, Recording } from "./records.ts";
export { requireFitStorage } from "./storage.ts";
export { findToolchains } from "./toolchains.ts";
export { GUEST_HELPER } from "./tree.ts";

/** Every tier. The last two keep their own weight out of this module, and load it when they start. */
export const BACKENDS: Readonly<Record<Isolation, Backend>> = { container, gvisor, microvm, wasm };

/** A run never gets less than it asks for. */
export function backendFor({ isolation, image }: Policy): Backend {
  const backend = BACKENDS[isolation];
  if (!image || backend.capabilities.images) return backend;
  throw new CofferdamError("isolation", `the ${isolation} tier takes no image`, {
    fix: "Leave it out, or choose another tier.",
  });
}
