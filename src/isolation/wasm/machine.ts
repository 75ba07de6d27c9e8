/** Chooses the tier that confines the hosts, and shows them Node and the runtimes there. */
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import { HELPER_PATH, isWithin } from "../../paths.ts";
import type { Machine, MachineSpec, View } from "../backend.ts";
import { container } from "../container.ts";
import { gvisor } from "../gvisor.ts";
import { findRunsc } from "../runsc.ts";
import { SYSTEM_DIRECTORIES } from "../tree.ts";
import { type Refusal, routeCommands } from "./commands.ts";
import { HOST_DIRECTORY, MODULES, runtimeOf, WASM_ROOT } from "./layout.ts";

const NEEDS_GVISOR = 'python: Pyodide runs only inside gVisor, unless the profile is "trusted"';
const mount = (target: string, source: string): View["mounts"][number] => ({ target, lower: [source] });

/** A Node below the home or the workspace gets a path of ours: the workload could put another program at its own. */
function showNode(writable: string[]): { node: string; libraries?: string; mounts: View["mounts"] } {
  const real = realpathSync(process.execPath);
  const liesIn = (directories: string[]) => directories.some((directory) => isWithin(real, directory));
  if (liesIn(SYSTEM_DIRECTORIES) && !liesIn(writable)) return { node: real, mounts: [] };
  const node = `${WASM_ROOT}/bin/node`;
  const [source, libraries] = [join(real, "../../lib"), `${WASM_ROOT}/lib`];
  const isShared = existsSync(source) && readdirSync(source).some((name) => name.startsWith("libnode."));
  if (!isShared) return { node, mounts: [mount(node, real)] };
  return { node, libraries, mounts: [mount(node, real), mount(libraries, source)] };
}

/** Undefined if the optional dependency was left out. */
function showPyodide(): View["mounts"] | undefined {
  try {
    const pyodide = createRequire(HELPER_PATH).resolve("pyodide/package.json");
    const ws = createRequire(pyodide).resolve("ws/package.json");
    return [mount(`${MODULES}/pyodide`, dirname(pyodide)), mount(`${MODULES}/ws`, dirname(ws))];
  } catch {
    return undefined;
  }
}

/** Pyodide is no boundary: Python can call into Node. So this decides whether it may run at all, and in what. */
function placePython({ command = [], policy, overlays }: MachineSpec): Refusal | View["mounts"] {
  const mounts = showPyodide();
  if (!mounts) {
    return {
      code: 125,
      text: "python: Pyodide is not installed\n  Install it beside cofferdam: npm install pyodide@314.0",
    };
  }
  if (policy.profile === "trusted") return mounts;
  if (command[0] !== undefined && runtimeOf(command[0]) !== "python") {
    const fix = 'Start a sandbox for it: cofferdam run --isolation wasm -- python FILE, or leave out "command"';
    return { code: 126, text: `${NEEDS_GVISOR}, and this sandbox is a container\n  ${fix}` };
  }
  try {
    findRunsc(overlays.map(({ path }) => path));
    return mounts;
  } catch (error) {
    return { code: 125, text: `${NEEDS_GVISOR}\n  ${messageOf(error)}` };
  }
}

export async function startMachine(spec: MachineSpec): Promise<Machine> {
  const python = placePython(spec);
  const noPython = Array.isArray(python) ? undefined : python;
  if (noPython && runtimeOf(spec.command?.[0] ?? "") === "python") throw new CofferdamError("isolation", noPython.text);
  const writable = [...spec.overlays.map(({ path }) => path), spec.home.path];
  const { node, libraries, mounts } = showNode(writable);
  const backend = noPython || spec.policy.profile === "trusted" ? container : gvisor;
  const machine = await backend.start({
    ...spec,
    mounts: [
      ...spec.mounts,
      ...mounts,
      mount(HOST_DIRECTORY, join(dirname(HELPER_PATH), "wasm")),
      ...(Array.isArray(python) ? python : []),
    ],
  });
  const { channel } = machine;
  const preopens = [...writable, ...spec.mounts.map(({ target }) => target), "/tmp"];
  // In place, so that no holder of the channel can start a Linux program.
  channel.prepare = routeCommands(channel.prepare.bind(channel), {
    node,
    libraries,
    preopens,
    noPython,
    limits: spec.limits,
    on: spec.on,
  });
  return { ...machine, checkpoint: undefined, checks: { [`Wasm host confined by ${backend.tier}`]: true } };
}
