/** The `js` host. Every evaluation starts from a copy of QuickJS's whole memory, taken before any could run. */
import { readFileSync } from "node:fs";
import { type JSValueHandle, MAX_STACK_SIZE, QuickJS, type QuickJSOptions, type Snapshot } from "quickjs-wasi";
import { HOST_DIRECTORY, SERVE } from "../layout.ts";
import { BRIDGE, Evaluation } from "./evaluation.ts";
import { type Job, runAlone } from "./job.ts";
import { type Engine, serve } from "./serve.ts";
import { moduleLoader } from "./sources.ts";

const EXTENSIONS = ["url", "encoding", "headers", "crypto", "structured-clone"];
/** Room for a small program to run without growing the memory, which only a new instance can undo. */
const HEADROOM = 512 * 1024;
/** Wasm memory goes back only when Node next collects, and until then it would count against the sandbox's limit. */
const MOST_KEPT_MEMORY = 16 * 1024 ** 2;

const compile = (name: string) => new WebAssembly.Module(readFileSync(`${HOST_DIRECTORY}/${name}`));
const memoryOf = (vm: QuickJS) => new Uint8Array(vm._getMemory().buffer);

class QuickJsEngine implements Engine {
  reusable = true;
  readonly #options: QuickJSOptions = {
    wasm: compile("quickjs.wasm"),
    extensions: EXTENSIONS.map((name) => ({ name, wasm: compile(`${name}.so`) })),
    maxStackSize: MAX_STACK_SIZE,
    interruptHandler: () => this.#current?.hasEnded ?? false,
    onUnhandledRejection: (promise, reason, isHandled) => this.#current?.track(promise, reason, isHandled),
    moduleLoader: moduleLoader((name) => this.#current?.exportsOf(name)),
  };
  #snapshot: Snapshot | undefined;
  #instance: { vm: QuickJS; entries: JSValueHandle; clean: Uint8Array } | undefined;
  #current: Evaluation | undefined;

  async reset(): Promise<void> {
    this.#current = undefined;
    const { vm, clean } = this.#instance ?? {};
    if (vm && vm.getLinearMemorySize() === clean?.length) memoryOf(vm).set(clean);
    else await this.#instantiate();
  }

  async run(job: Job): Promise<number> {
    const { vm, entries } = this.#instance ?? (await this.#instantiate());
    this.#current = new Evaluation(vm, entries, job);
    const code = await this.#current.run();
    this.reusable = !this.#current.crashed && vm.getLinearMemorySize() <= MOST_KEPT_MEMORY;
    return code;
  }

  async #instantiate() {
    this.#snapshot ??= await this.#boot();
    const vm = await QuickJS.restore(this.#snapshot, this.#options);
    // The library makes these handles on first use and keeps them, so they must be part of the copy.
    void [vm.undefined, vm.null, vm.true, vm.false];
    const entries = vm.global.getProp("entries");
    this.#instance = { vm, entries, clean: memoryOf(vm).slice() };
    return this.#instance;
  }

  async #boot(): Promise<Snapshot> {
    const vm = await QuickJS.create(this.#options);
    const standIn = vm.newFunction(BRIDGE, () => vm.undefined);
    vm.setProp(vm.global, BRIDGE, standIn);
    vm.evalCode(readFileSync(`${HOST_DIRECTORY}/prelude.js`, "utf8"), "cofferdam:prelude");
    vm.newArrayBuffer(new Uint8Array(HEADROOM)).dispose();
    return vm.snapshot();
  }
}

const engine = new QuickJsEngine();
if (process.env[SERVE]) serve(engine);
else runAlone((job) => engine.run(job));
