/** What the supervisor and the host programs agree on. */

/** Inside the sandbox. Everything below it is read-only, and nothing above it can be renamed. */
export const WASM_ROOT = "/.cofferdam/wasm";
export const HOST_DIRECTORY = `${WASM_ROOT}/host`;
export const MODULES = `${WASM_ROOT}/node_modules`;

/** Node and the loader obey their environment, so the workload's variables reach a host under other names. */
export const WORKLOAD_PREFIX = "WORKLOAD_";
/** Holds the directories that a WASI module is given, as JSON. */
export const PREOPENS = "PREOPENS";
/** Set for a `js` host that takes one evaluation after another, as frames on its standard streams. */
export const SERVE = "SERVE";
/** Set where the limits leave room to keep a started Python, of some 30 MiB. */
export const KEEP_PYTHON = "KEEP_PYTHON";

export type Runtime = "js" | "python" | "wasi";

export function runtimeOf(program: string): Runtime | undefined {
  if (program === "js") return "js";
  if (program === "python" || program === "python3") return "python";
  return program.includes("/") || program.endsWith(".wasm") ? "wasi" : undefined;
}
