/** One run of a program in QuickJS, from its first line until nothing is left to wait for. */
import { EvalFlags, JSException, type JSValueHandle, type QuickJS } from "quickjs-wasi";
import { errnoOf, messageOf } from "../../../errors.ts";
import { hostCalls } from "./calls.ts";
import type { Job } from "./job.ts";
import { type Program, readProgram, withMeta } from "./sources.ts";

/** The global by which the prelude calls the host. It takes that away before a program runs. */
export const BRIDGE = "callHost";
const PENDING = 0;
/** As Node's. */
const NEVER_SETTLED = 13;

function describe(error: unknown) {
  const { name = "Error", cause } = error as Error;
  const message = cause ? `${messageOf(error)}: ${messageOf(cause)}` : messageOf(error);
  return { error: { name, message, code: errnoOf(error) ?? errnoOf(cause) } };
}

export class Evaluation {
  /** QuickJS itself failed, and cannot be used again. */
  crashed = false;
  readonly #vm: QuickJS;
  /** The functions that the prelude left for the host. */
  readonly #entries: JSValueHandle;
  readonly #job: Job;
  readonly #ended = new AbortController();
  readonly #rejected = new Map<number, JSValueHandle[]>();
  #main: JSValueHandle | undefined;
  #waiting = 0;
  #settle: (code: number) => void = () => {};

  constructor(vm: QuickJS, entries: JSValueHandle, job: Job) {
    this.#vm = vm;
    this.#entries = entries;
    this.#job = job;
  }

  get hasEnded(): boolean {
    return this.#ended.signal.aborted;
  }

  /** The copy of a rejected promise keeps its identity from being given to another. */
  track(promise: JSValueHandle, reason: JSValueHandle, isHandled: boolean): void {
    for (const handle of this.#rejected.get(promise.identity) ?? []) handle.dispose();
    if (isHandled) this.#rejected.delete(promise.identity);
    else this.#rejected.set(promise.identity, [reason.dup(), promise.dup()]);
  }

  exportsOf(module: string): string[] | undefined {
    return this.#vm.dump(this.#enter("exportsOf", module)) as string[] | undefined;
  }

  run(): Promise<number> {
    const [vm, job] = [this.#vm, this.#job];
    const program = readProgram(job);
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
    return exited;
  }

  /** As Node decides: a script, unless it parses only as a module. */
  #evaluate({ name, source }: Program): JSValueHandle | undefined {
    if (name.endsWith(".mjs") || !this.#isScript(name, source)) {
      return this.#vm.evalCode(withMeta(name, source), name, EvalFlags.TYPE_MODULE);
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
    if (this.hasEnded) return;
    try {
      step();
      while (!this.hasEnded && this.#vm.executePendingJob());
      const [[reason] = []] = this.#rejected.values();
      if (reason) this.#fail(reason);
      else if (this.#waiting === 0) this.#finish();
    } catch (error) {
      this.#fail(error instanceof JSException ? error.handle : undefined, error);
    }
  }

  #finish(): void {
    if (this.hasEnded) return;
    if (this.#main?.promiseState === PENDING) {
      this.#job.write(2, Buffer.from("a top-level await never settled\n"));
      this.#exit(NEVER_SETTLED);
    } else {
      this.#exit(this.#enter("finish").toNumber());
    }
  }

  #fail(thrown: JSValueHandle | undefined, error?: unknown): void {
    if (this.hasEnded) return;
    let text = messageOf(error);
    try {
      if (!thrown) throw error;
      text = this.#vm.callFunction(this.#entries.getProp("describe"), this.#vm.undefined, thrown).toString();
    } catch {
      this.crashed = true;
    }
    this.#job.write(2, Buffer.from(`Uncaught ${text}\n`));
    this.#exit(1);
  }

  #exit(code: number): void {
    this.#ended.abort(null);
    this.#settle(code & 0xff);
  }
}
