import { CofferdamError } from "../errors.ts";
import type { Policy } from "../policy/types.ts";
import type { Backend } from "./backend.ts";
import { container } from "./container.ts";
import { gvisor } from "./gvisor.ts";

export type { Backend, Capabilities, Enforcers, Limit, Machine, MachineEvents, View } from "./backend.ts";
export { USER } from "./etc.ts";
export { createProcess, type SandboxProcess } from "./process.ts";
export { requireFitStorage } from "./storage.ts";
export { findToolchains } from "./toolchains.ts";
export { GUEST_HELPER } from "./tree.ts";

/** The tiers that this release provides, weakest first. */
export const BACKENDS: readonly Backend[] = [container, gvisor];

/** A run never gets less than it asks for. */
export function backendFor({ isolation, image }: Policy): Backend {
  const backend = BACKENDS.find(({ tier }) => tier === isolation);
  if (!backend) {
    throw new CofferdamError("isolation", `this release has no ${isolation} tier`, {
      fix: `Its tiers are ${BACKENDS.map(({ tier }) => tier).join(" and ")}, under the trusted and generated profiles.`,
    });
  }
  if (!image) return backend;
  throw new CofferdamError("isolation", "this release cannot run an image", {
    fix: "Leave it out, to use the host's programs.",
  });
}
