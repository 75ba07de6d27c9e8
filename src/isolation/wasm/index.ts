/** QuickJS, Pyodide and WASI modules, each in a Node process that the container or gVisor confines. */
import type { Backend } from "../backend.ts";

export const wasm: Backend = {
  tier: "wasm",
  capabilities: {
    // Wasm code makes no system calls, but its host does, and only Python's is sure to have gVisor below it.
    sharesKernel: true,
    logs: ["dns", "egress", "credential", "limit"],
    programs: "wasm",
    images: false,
    snapshots: "files",
  },
  start: async (spec) => (await import("./machine.ts")).startMachine(spec),
};
