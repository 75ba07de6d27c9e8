/** The `js` host. Every evaluation gets a new instance of QuickJS, from a snapshot taken before any could run. */
import { readFileSync } from "node:fs";
import { MAX_STACK_SIZE, QuickJS, type QuickJSOptions, type Snapshot } from "quickjs-wasi";
import { HOST_DIRECTORY, SERVE } from "../layout.ts";
import { Evaluation } from "./evaluation.ts";
import { type Job, runAlone } from "./job.ts";
import { type Engine, serve } from "./serve.ts";

const EXTENSIONS = ["url", "encoding", "headers", "crypto", "structured-clone"];
/** Wasm memory goes back only when Node next collects, and until then it would count against the sandbox's limit. */
const MOST_KEPT_MEMORY = 16 * 1024 ** 2;

const compile = (name: string) => new WebAssembly.Module(readFileSync(`${HOST_DIRECTORY}/${name}`));

class QuickJsEngine implements Engine {
  reusable = true;
  readonly #options: QuickJSOptions = {
    wasm: compile("quickjs.wasm"),
    extensions: EXTENSIONS.map((name) => ({ name, wasm: compile(`${name}.so`) })),
    maxStackSize: MAX_STACK_SIZE,
  };
  #snapshot: Snapshot | undefined;
  #next: Evaluation | undefined;

  async reset(): Promise<void> {
    this.#snapshot ??= await this.#boot();
    this.#next ??= await Evaluation.restore(this.#snapshot, this.#options);
  }

  async run(job: Job): Promise<number> {
    await this.reset();
    const evaluation = this.#next as Evaluation;
    this.#next = undefined;
    const { code, memory } = await evaluation.run(job);
    this.reusable = memory <= MOST_KEPT_MEMORY;
    return code;
  }

  async #boot(): Promise<Snapshot> {
    const vm = await QuickJS.create(this.#options);
    Evaluation.install(vm, readFileSync(`${HOST_DIRECTORY}/prelude.js`, "utf8"));
    return vm.snapshot();
  }
}

const engine = new QuickJsEngine();
if (process.env[SERVE]) serve(engine);
else runAlone((job) => engine.run(job));
