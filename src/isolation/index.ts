import { CofferdamError } from "../errors.ts";
import type { Isolation } from "../policy/types.ts";
import type { Backend } from "./backend.ts";
import { container } from "./container.ts";
import { gvisor } from "./gvisor.ts";

export type { Backend, Capabilities, Enforcers, Machine, MachineEvents, View } from "./backend.ts";
export type { SpawnRequest } from "./channel.ts";
export { USER } from "./etc.ts";
export { createProcess, type SandboxProcess } from "./process.ts";
export { findToolchains } from "./toolchains.ts";
export { GUEST_HELPER } from "./tree.ts";

/** The tiers that this release provides, weakest first. */
export const BACKENDS: readonly Backend[] = [container, gvisor];

export function backendFor(tier: Isolation): Backend {
  const backend = BACKENDS.find((candidate) => candidate.tier === tier);
  if (backend) return backend;
  throw new CofferdamError(
    "isolation",
    `this release has no ${tier} tier, and a run never gets less than it asks for`,
    {
      fix: `The tiers are ${BACKENDS.map((known) => known.tier).join(" and ")}, under the trusted and generated profiles.`,
    },
  );
}
