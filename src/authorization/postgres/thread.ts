/** A long statement can take seconds to parse, so one thread does that for the whole process, a statement at a time. */
import { once } from "node:events";
import { dirname, join } from "node:path";
import { Worker } from "node:worker_threads";
import { HELPER_PATH } from "../../paths.ts";
import type { Reading } from "./parse.ts";

const DEADLINE_MS = 30_000;
/** WebAssembly's memory never shrinks, so an idle thread is ended. */
const IDLE_MS = 5000;

class Thread {
  #worker: Worker | undefined;
  #idle: NodeJS.Timeout | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  parse(text: string): Promise<Reading> {
    const reading = this.#turn.then(() => this.#ask(text));
    this.#turn = reading;
    return reading;
  }

  async #ask(text: string): Promise<Reading> {
    clearTimeout(this.#idle);
    try {
      this.#worker ??= new Worker(join(dirname(HELPER_PATH), "sql-parser.mjs"), {
        execArgv: [],
        resourceLimits: { maxOldGenerationSizeMb: 512 },
      }).on("error", () => {});
      this.#worker.postMessage(text);
      const [reading] = await once(this.#worker, "message", { signal: AbortSignal.timeout(DEADLINE_MS) });
      this.#worker.unref();
      this.#idle = setTimeout(() => this.#end(), IDLE_MS).unref();
      return reading;
    } catch (error) {
      this.#end();
      const { code } = error as NodeJS.ErrnoException;
      return { problem: ["tooLarge", `the parser gave up on the statement (${code})`, { hint: "Split it up." }] };
    }
  }

  #end(): void {
    void this.#worker?.terminate();
    this.#worker = undefined;
  }
}

export const thread = new Thread();
