/** The host of one Python program. Python can reach all of this process, so nothing here is a guard. */
import { existsSync, readdirSync, readFileSync, readSync, renameSync, statSync, writeFileSync } from "node:fs";
import { isatty } from "node:tty";
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import type { PyodideAPI } from "pyodide";
import { HOST_DIRECTORY, KEEP_PYTHON, MODULES } from "../layout.ts";
import { type Job, runAlone } from "./job.ts";

/** Pyodide has its own of these, with the standard library in /lib. */
const OWN = ["dev", "proc", "lib"];
const WHOLE_TREE = "/.sandbox";
const STARTED = "/dev/shm/.cofferdam-python";
/** PYTHONHOME would name the library of another Python. */
const READ_AT_START = /^PYTHON(?!HOME$)/;

function showFiles({ FS }: PyodideAPI): void {
  const mount = (root: string, target: string) => {
    FS.mkdirTree(target);
    FS.mount((FS as unknown as { filesystems: { NODEFS: never } }).filesystems.NODEFS, { root }, target);
  };
  mount("/", WHOLE_TREE);
  for (const name of readdirSync("/").filter((entry) => !OWN.includes(entry))) {
    if (statSync(`/${name}`, { throwIfNoEntry: false })?.isDirectory()) mount(`/${name}`, `/${name}`);
    else FS.symlink(`${WHOLE_TREE}/${name}`, `/${name}`);
  }
  FS.chdir(process.cwd());
}

function connectStreams(pyodide: PyodideAPI, job: Job): void {
  const output = (stream: 1 | 2) => ({
    isatty: isatty(stream),
    write(bytes: Uint8Array) {
      job.write(stream, bytes);
      return bytes.length;
    },
  });
  pyodide.setStdin({ isatty: isatty(0), read: (buffer: Uint8Array) => readSync(0, buffer) });
  pyodide.setStdout(output(1));
  pyodide.setStderr(output(2));
}

/** Python waits for a socket by blocking, and Node cannot, so another thread holds the sockets. */
function blockingCalls() {
  const answered = new Int32Array(new SharedArrayBuffer(4));
  let port: MessagePort | undefined;
  const startThread = () => {
    const { port1, port2 } = new MessageChannel();
    const options = { workerData: { port: port2, answered }, transferList: [port2], stdout: true, stderr: true };
    new Worker(`${HOST_DIRECTORY}/sockets.cjs`, { ...options, execArgv: [] }).unref();
    return port1;
  };
  return {
    sleep: (milliseconds: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds),
    socket(...request: unknown[]) {
      port ??= startThread();
      Atomics.store(answered, 0, 0);
      port.postMessage(request);
      Atomics.wait(answered, 0, 0);
      return receiveMessageOnPort(port)?.message;
    },
  };
}

/**
 * Starting Python takes seconds, nearly all to import its library. So a sandbox's first start keeps the interpreter's
 * memory, from before it has seen a program or an environment, and later ones go on from that.
 */
async function startPython(job: Job): Promise<PyodideAPI> {
  const { loadPyodide } = (await import(`${MODULES}/pyodide/pyodide.mjs`)) as typeof import("pyodide");
  const line = (stream: 1 | 2) => (text: string) => job.write(stream, Buffer.from(`${text}\n`));
  const streams = { stdin: () => null, stdout: line(1), stderr: line(2) };
  const settings = Object.entries(job.env).filter(([name]) => READ_AT_START.test(name));
  if (settings.length > 0 || !process.env[KEEP_PYTHON])
    return loadPyodide({ ...streams, env: Object.fromEntries(settings) });
  if (existsSync(STARTED)) return loadPyodide({ ...streams, _loadSnapshot: readFileSync(STARTED) });
  const pyodide = await loadPyodide({ ...streams, _makeSnapshot: true });
  writeFileSync(`${STARTED}.${process.pid}`, pyodide.makeMemorySnapshot());
  renameSync(`${STARTED}.${process.pid}`, STARTED);
  return pyodide;
}

async function run(job: Job): Promise<number> {
  const pyodide = await startPython(job);
  showFiles(pyodide);
  connectStreams(pyodide, job);
  const globals = pyodide.toPy({ __name__: "cofferdam" });
  globals.set("host", blockingCalls());
  for (const name of ["blocking.py", "boot.py"]) {
    pyodide.runPython(readFileSync(`${HOST_DIRECTORY}/${name}`, "utf8"), { globals, filename: `<${name}>` });
  }
  return await globals.get("main")(pyodide.toPy(job.argv.slice(1)), pyodide.toPy(job.env));
}

// Node would exit with 0 once it has nothing to wait for.
process.on("beforeExit", () => {
  console.error("a top-level await never settled");
  process.exit(1);
});
runAlone(run);
