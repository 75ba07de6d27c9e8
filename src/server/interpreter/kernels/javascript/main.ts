/** The JavaScript kernel: takes one request a line, and runs each as a cell. */
import { closeSync, openSync } from "node:fs";
import { builtinModules, createRequire } from "node:module";
import { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setImmediate } from "node:timers/promises";
import { evaluate } from "./cell.ts";
import { errorOf, resultOf } from "./results.ts";
import { startWatcher } from "./watcher.ts";
import { send, sendBoth } from "./wire.ts";

interface Request {
  mark: string;
  code?: string;
  env?: Record<string, string>;
}

let mark = "";
let running: AbortController | undefined;

/** No child of a cell may read the requests, and output must be out before the message that follows it. */
function takeStreams(): Socket {
  const requests = new Socket({ fd: openSync("/proc/self/fd/0", "r"), readable: true, writable: false });
  closeSync(0);
  openSync("/dev/null", "r");
  for (const stream of [process.stdout, process.stderr]) {
    (stream as unknown as { _handle: { setBlocking(on: boolean): void } })._handle.setBlocking(true);
  }
  return requests;
}

function prepareScope(): void {
  // `node -e` adds these, and a script has none of them.
  for (const name of builtinModules)
    if (!["process", "console", "crypto"].includes(name)) Reflect.deleteProperty(globalThis, name);
  Object.assign(globalThis, {
    require: createRequire(join(process.cwd(), "cell")),
    __dirname: process.cwd(),
    display: (value: unknown, { raw = false } = {}) => send(mark, resultOf(value, false, raw)),
  });
  // Node warns of the way in which cells are given `import()`.
  const warn = process.emitWarning as (...words: unknown[]) => void;
  process.emitWarning = (...words: unknown[]) => `${words[0]}`.includes("USE_MAIN_CONTEXT") || warn(...words);
  process.on("SIGINT", () =>
    running?.abort(Object.assign(new Error("the cell was interrupted"), { name: "Interrupted" })),
  );
  process.on("uncaughtException", (error) => console.error(`Uncaught ${errorOf(error).traceback}`));
}

async function run(code: string, count: number, isTyped: boolean, signal: AbortSignal): Promise<void> {
  const aborted = new Promise<never>((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  const settled = evaluate(code, `<cell ${count}>`, isTyped, signal).then(async ([value]) => [
    // A cell that ends in `main()` is done when that is.
    value instanceof Promise ? await value : value,
  ]);
  const [value] = await Promise.race([settled, aborted]);
  if (value !== undefined) send(mark, resultOf(value, true));
}

function setVariables(values: Record<string, string | undefined>): void {
  for (const [name, value] of Object.entries(values)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

function requestIn(line: string): Request | undefined {
  try {
    return JSON.parse(line);
  } catch {
    // A snapshot may have caught half a request.
    return undefined;
  }
}

export async function serve(settings: { memory: number; isTyped: boolean }): Promise<void> {
  const input = takeStreams();
  const watch = startWatcher(settings.memory);
  prepareScope();
  let count = 0;
  for await (const line of createInterface({ input })) {
    const request = requestIn(line);
    if (!request?.mark) continue;
    const { code, env = {} } = request;
    const before = Object.fromEntries(Object.keys(env).map((name) => [name, process.env[name]]));
    mark = request.mark;
    running = new AbortController();
    watch(mark);
    setVariables(env);
    sendBoth(mark, { type: "begin", count: code === undefined ? count : ++count });
    if (code !== undefined) {
      await run(code, count, settings.isTyped, running.signal).catch((error) => send(mark, errorOf(error)));
    }
    // What the cell's last promises print, or leave unhandled, is still the cell's.
    await setImmediate();
    running = undefined;
    setVariables(before);
    watch();
    sendBoth(mark, { type: "end" });
  }
}
