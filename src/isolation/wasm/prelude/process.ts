/** The common part of Node's `process`. */
import { call } from "./bridge.ts";
import { Bytes, toBytes } from "./bytes.ts";
import { timers } from "./timers.ts";

type Listener = (chunk?: string | Bytes) => void;

function output(stream: 1 | 2) {
  return {
    write(data: unknown): boolean {
      call("write", stream, typeof data === "string" ? data : toBytes(data));
      return true;
    },
  };
}

class Input {
  readonly #listeners: { event: string; listener: Listener }[] = [];
  #decoder: InstanceType<typeof TextDecoder> | undefined;
  #flowing = false;

  setEncoding(encoding: string): this {
    this.#decoder = new TextDecoder(encoding);
    return this;
  }

  async *[Symbol.asyncIterator]() {
    for (let chunk = call("read"); chunk.length > 0; chunk = call("read")) {
      yield this.#decoder?.decode(chunk, { stream: true }) ?? new Bytes(chunk);
    }
  }

  on(event: string, listener: Listener): this {
    this.#listeners.push({ event, listener });
    return event === "data" ? this.resume() : this;
  }

  resume(): this {
    if (!this.#flowing) timers.setImmediate(() => this.#flow());
    this.#flowing = true;
    return this;
  }

  async #flow(): Promise<void> {
    const emit = (name: string, chunk?: string | Bytes) => {
      for (const { event, listener } of this.#listeners) if (event === name) listener(chunk);
    };
    for await (const chunk of this) emit("data", chunk);
    emit("end");
  }
}

export const process = {
  argv: [] as string[],
  env: {} as Record<string, string>,
  exitCode: undefined as number | undefined,
  platform: "wasi",
  stdin: new Input(),
  stdout: output(1),
  stderr: output(2),
  cwd: () => call("cwd"),
  chdir: (path: string) => call("chdir", path),
  nextTick: (run: (...args: unknown[]) => void, ...args: unknown[]) => queueMicrotask(() => run(...args)),
  exit(code?: number): never {
    call("exit", Number(code ?? process.exitCode ?? 0));
    // The host answers no more calls, and soon interrupts this in a way that cannot be caught.
    for (;;);
  },
};
