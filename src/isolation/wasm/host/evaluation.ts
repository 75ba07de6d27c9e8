/** One run of a program in QuickJS, from its first line until nothing is left to wait for. */
import { EvalFlags, JSException, type JSValueHandle, QuickJS, type QuickJSOptions, type Snapshot } from "quickjs-wasi";
import { errnoOf, messageOf } from "../../../errors.ts";
import { hostCalls } from "./calls.ts";
import type { Job } from "./job.ts";
import { moduleLoader, type Program, readProgram } from "./sources.ts";

/** The prelude takes the one, and leaves the other, which is removed before a program runs. */
const BRIDGE = "callHost";
const ENTRIES = "entries";
const PENDING = 0;
/** As Node's. */
const NEVER_SETTLED = 13;

function describe(error: unknown) {
  const { name = "Error", cause } = error as Error;
  const message = cause ? `${messageOf(error)}: ${messageOf(cause)}` : messageOf(error);
  return { error: { name, message, code: errnoOf(error) ?? errnoOf(cause) } };
}

export class Evaluation {
  #vm!: QuickJS;
  #entries!: JSValueHandle;
  #job!: Job;
  #main: JSValueHandle | undefined;
  #waiting = 0;
  #crashed = false;
  #settle: (code: number) => void = () => {};
  readonly #ended = new AbortController();
  readonly #rejected = new Map<number, JSValueHandle>();

  static install(vm: QuickJS, prelude: string): void {
    vm.setProp(
      vm.global,
      BRIDGE,
      vm.newFunction(BRIDGE, () => vm.undefined),
    );
    vm.evalCode(prelude, "cofferdam:prelude");
  }

  static async restore(snapshot: Snapshot, options: QuickJSOptions): Promise<Evaluation> {
    const self = new Evaluation();
    const vm = await QuickJS.restore(snapshot, {
      ...options,
      interruptHandler: () => self.#ended.signal.aborted,
      onUnhandledRejection(promise, reason, isHandled) {
        if (isHandled) self.#rejected.delete(promise.identity);
        // The copy keeps the promise's identity from being given to another.
        else self.#rejected.set(promise.dup().identity, reason.dup());
      },
      moduleLoader: moduleLoader((name) => vm.dump(self.#enter("exportsOf", name)) as string[] | undefined),
    });
    self.#vm = vm;
    self.#entries = vm.global.getProp(ENTRIES);
    return self;
  }

  async run(job: Job): Promise<{ code: number; memory: number }> {
    const vm = this.#vm;
    const program = readProgram(job);
    this.#job = job;
    const exited = new Promise<number>((resolve) => {
      this.#settle = resolve;
    });
    const calls = new Map(Object.entries(hostCalls(job, this.#ended.signal, (code) => this.#exit(code))));
    vm.registerHostCallback(BRIDGE, (...handles) => {
      const [name, id, ...args] = handles.map((handle) => vm.dump(handle));
      return vm.hostToHandle(this.#answer(calls.get(`${name}`), id, args));
    });
    this.#turn(() => {
      this.#enter("start", JSON.stringify({ argv: program.argv, env: job.env, name: program.name }));
      this.#main = this.#evaluate(program);
    });
    const code = await exited;
    // A fault of the engine's own disposes of it.
    return { code, memory: this.#crashed ? Infinity : vm.getLinearMemorySize() };
  }

  /** As Node decides: a script, unless it parses only as a module. */
  #evaluate({ name, source }: Program): JSValueHandle | undefined {
    if (name.endsWith(".mjs") || !this.#isScript(name, source)) {
      return this.#vm.evalCode(source, name, EvalFlags.TYPE_MODULE);
    }
    this.#vm.evalCode(source, name);
  }

  #isScript(name: string, source: string): boolean {
    try {
      return Boolean(this.#vm.evalCode(source, name, EvalFlags.COMPILE_ONLY));
    } catch {
      return false;
    }
  }

  #enter(entry: string, ...args: unknown[]): JSValueHandle {
    const vm = this.#vm;
    return vm.withScope((scope) => {
      const handles = args.map((value) => vm.hostToHandle(value));
      return scope.escape(vm.callFunction(this.#entries.getProp(entry), vm.undefined, ...handles));
    });
  }

  /** Nothing that the program passes is trusted: it can reach the bridge by replacing what the prelude calls. */
  #answer(call: ((...args: never[]) => unknown) | undefined, id: unknown, args: unknown[]): object {
    try {
      this.#ended.signal.throwIfAborted();
      if (!call) throw new TypeError("there is no such call");
      const value = call(...(args as never[]));
      if (!(value instanceof Promise)) return { value };
      this.#waiting++;
      value
        .then((result) => ({ value: result }), describe)
        .then((answer) => {
          this.#waiting--;
          this.#turn(() => this.#enter("settle", id, answer).dispose());
        });
      return {};
    } catch (error) {
      return describe(error);
    }
  }

  /** Runs the program until it has to wait, and ends it if it failed or has nothing to wait for. */
  #turn(step: () => void): void {
    if (this.#ended.signal.aborted) return;
    try {
      step();
      while (!this.#ended.signal.aborted && this.#vm.executePendingJob());
      const [reason] = this.#rejected.values();
      if (reason) this.#fail(reason);
      else if (this.#waiting === 0) this.#finish();
    } catch (error) {
      this.#fail(error instanceof JSException ? error.handle : undefined, error);
    }
  }

  #finish(): void {
    if (this.#ended.signal.aborted) return;
    if (this.#main?.promiseState === PENDING) {
      this.#job.write(2, Buffer.from("a top-level await never settled\n"));
      this.#exit(NEVER_SETTLED);
    } else {
      this.#exit(this.#enter("finish").toNumber());
    }
  }

  #fail(thrown: JSValueHandle | undefined, error?: unknown): void {
    if (this.#ended.signal.aborted) return;
    let text = messageOf(error);
    try {
      if (!thrown) throw error;
      text = this.#vm.callFunction(this.#entries.getProp("describe"), this.#vm.undefined, thrown).toString();
    } catch {
      this.#crashed = true;
    }
    this.#job.write(2, Buffer.from(`Uncaught ${text}\n`));
    this.#exit(1);
  }

  #exit(code: number): void {
    this.#ended.abort(null);
    this.#settle(code & 0xff);
  }
}
