/** A kernel of its own, under QEMU or Firecracker. The VMM runs in our namespaces, with no secret, home or route. */
import type { Backend } from "../backend.ts";
import { gvisor } from "../gvisor.ts";

export const microvm: Backend = {
  tier: "microvm",
  // Like gVisor, it has a kernel of its own, which can be saved.
  capabilities: { ...gvisor.capabilities, witness: "guest" },
  start: async (spec) => (await import("./start.ts")).start(spec),
};
