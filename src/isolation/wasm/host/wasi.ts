/** The host of one WASI module. node:wasi does not hold a module to its preopens, so the sandbox around it does. */
import { readFileSync, statSync } from "node:fs";
import { WASI } from "node:wasi";
import { messageOf } from "../../../errors.ts";
import { PREOPENS } from "../layout.ts";
import { Failure, type Job, runAlone, unreadable } from "./job.ts";

const MAGIC = "\0asm";
const INTERFACE = "wasi_snapshot_preview1";
const BUILD = "Build it for wasm32-wasip1.";
/** As SIGABRT, which is what a trap stands for. */
const TRAPPED = 134;
const ENOSYS = 52;

function read(path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw unreadable(path, error);
  }
}

function compile(path: string): WebAssembly.Module {
  const bytes = read(path);
  if (bytes.toString("latin1", 0, MAGIC.length) !== MAGIC) {
    const fix = "Run a script as js FILE or python FILE. For Linux programs: --isolation gvisor";
    throw new Failure(126, `${path}: not a WebAssembly module\n  ${fix}`);
  }
  try {
    return new WebAssembly.Module(bytes);
  } catch (error) {
    throw new Failure(126, `${path}: not a valid module: ${messageOf(error)}\n  ${BUILD}`);
  }
}

function instantiate(path: string, wasi: WASI): WebAssembly.Instance {
  const module = compile(path);
  const foreign = WebAssembly.Module.imports(module).find((entry) => entry.module !== INTERFACE);
  if (foreign) throw new Failure(126, `${path}: it imports ${foreign.module}.${foreign.name}, not WASI\n  ${BUILD}`);
  const names = WebAssembly.Module.exports(module).map(({ name }) => name);
  const missing = ["_start", "memory"].find((name) => !names.includes(name));
  if (missing) throw new Failure(126, `${path}: it exports no ${missing}, so it is not a WASI command\n  ${BUILD}`);
  try {
    // SIGUSR1 would open Node's debugger.
    return new WebAssembly.Instance(module, { [INTERFACE]: { ...wasi.wasiImport, proc_raise: () => ENOSYS } });
  } catch (error) {
    throw new Failure(126, `${path}: it cannot be linked: ${messageOf(error)}\n  ${BUILD}`);
  }
}

async function run({ argv, env }: Job): Promise<number> {
  const [path = ""] = argv;
  const directories = (JSON.parse(process.env[PREOPENS] ?? "[]") as string[]).filter((root) =>
    statSync(root).isDirectory(),
  );
  const preopens = { ".": process.cwd(), ...Object.fromEntries(directories.map((root) => [root, root])) };
  const wasi = new WASI({ version: "preview1", args: argv, env, preopens, returnOnExit: true });
  const instance = instantiate(path, wasi);
  try {
    return wasi.start(instance);
  } catch (error) {
    throw new Failure(TRAPPED, `${path}: trapped: ${messageOf(error)}`);
  }
}

runAlone(run);
