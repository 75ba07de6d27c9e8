/** A kernel of its own, under QEMU or Firecracker. The VMM runs in our namespaces, with no secret, home or route. */
import type { Backend } from "../backend.ts";

export const microvm: Backend = {
  tier: "microvm",
  capabilities: {
    sharesKernel: false,
    logs: ["dns", "egress", "credential", "limit"],
    programs: "linux",
    images: true,
    snapshots: "memory",
  },
  start: async (spec) => (await import("./start.ts")).start(spec),
};
