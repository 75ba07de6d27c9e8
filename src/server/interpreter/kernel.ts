/** One kernel's process. All that it says is untrusted, and all of that goes to its own sandbox's client or nowhere. */
import { randomBytes } from "node:crypto";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { SandboxProcess } from "../../isolation/index.ts";
import type { Allowance } from "../allowance.ts";
import { FrameReader, type Message, Violation } from "./frames.ts";
import type { Dialect, Request } from "./languages.ts";

/** An interrupted cell gets a second signal after this long, and is killed after as long again. */
const GRACE_MS = 3000;
const MOST_SENT = 128 * 1024 ** 2;
const MOST_LAST_WORDS = 2000;
/** What is written between cells is dropped, and slowly, so that it cannot keep the server busy. */
const DROPPED_PER_MS = 4096;

export type Stream = "stdout" | "stderr";
export type Output = Exclude<Message, { type: "memory" | "end" }> | { type: Stream; text: string };
/** The kernel is not read again until this settles. */
export type Listener = (output: Output) => Promise<void>;

/** Why a kernel is gone, in the shape of a cell's error. */
export interface Death {
  name: string;
  value: string;
}

class Exchange {
  readonly mark = randomBytes(12).toString("hex");
  readonly readers: Record<Stream, FrameReader>;
  /** What comes outside a stream's `begin` and `end` is another cell's, or a background process's. */
  readonly stages: Record<Stream, "before" | "within" | "after"> = { stdout: "before", stderr: "before" };
  readonly listen: Listener;
  readonly ended: Promise<undefined>;
  end!: (nothing: undefined) => void;
  onBegin?: () => void;
  size = 0;

  constructor(listen: Listener, results: Allowance) {
    this.readers = { stdout: new FrameReader(this.mark, results), stderr: new FrameReader(this.mark, results) };
    this.listen = listen;
    this.ended = new Promise((resolve) => {
      this.end = resolve;
    });
  }
}

export class Kernel {
  /** Set once it is gone, or is being killed. */
  death: Death | undefined;
  readonly #process: SandboxProcess;
  readonly #dialect: Dialect;
  readonly #results: Allowance;
  #exchange: Exchange | undefined;
  #lastWords = "";

  constructor(process: SandboxProcess, dialect: Dialect, results: Allowance) {
    this.#results = results;
    this.#process = process;
    this.#dialect = dialect;
    Promise.all([process.exited, this.#follow("stdout"), this.#follow("stderr")]).then(([code]) => {
      const said = this.#lastWords.trim();
      const how = code > 128 ? `was ended by signal ${code - 128}` : `exited with code ${code}`;
      this.#died({
        name: code === 127 ? "KernelNotFound" : "KernelDied",
        value: `the kernel ${how}${said && `: ${said}`}`,
      });
    });
  }

  /** It does not wait for the exit, which a guest may never report. */
  kill(death: Death): void {
    this.#process.kill("SIGKILL");
    this.#died(death);
  }

  #died(death: Death): void {
    this.death ??= death;
    this.#exchange?.end(undefined);
  }

  async #follow(stream: Stream): Promise<void> {
    try {
      for await (const chunk of this.#process[stream] as Readable) await this.#take(stream, chunk);
    } catch (error) {
      // Such as a result that is nested too deeply to be written out again.
      const problem = error instanceof Violation ? error.message : "it sent a message that is not valid";
      this.kill({ name: "KernelDied", value: `the kernel was stopped, since ${problem}` });
    }
  }

  async #take(stream: Stream, chunk: Buffer): Promise<void> {
    const exchange = this.#exchange;
    if (!exchange || this.death) return sleep(chunk.length / DROPPED_PER_MS);
    const { stages, readers, listen } = exchange;
    exchange.size += chunk.length;
    if (exchange.size > MOST_SENT) {
      return this.kill({ name: "OutputLimit", value: "the cell's output is over 128 MiB; write it to a file instead" });
    }
    for (const piece of readers[stream].read(chunk)) {
      if (piece.type === "memory") {
        this.kill({
          name: "MemoryError",
          value: "the kernel was stopped, since it nearly used up the sandbox's memory",
        });
      } else if (piece.type === "begin" && stages[stream] === "before") {
        stages[stream] = "within";
        this.#lastWords = "";
        if (stream === "stderr") continue;
        exchange.onBegin?.();
        await listen(piece);
      } else if (piece.type === "end") {
        stages[stream] = "after";
        if (stages.stdout === stages.stderr) exchange.end(undefined);
      } else if (stages[stream] === "within") {
        if (piece.type !== "begin") await listen(piece.type === "text" ? { type: stream, text: piece.text } : piece);
      } else if (piece.type === "text" && stream === "stderr") {
        this.#lastWords = (this.#lastWords + piece.text).slice(-MOST_LAST_WORDS);
      }
    }
  }

  /** One at a time. `signal` interrupts it. It gives the reason if the kernel did not live through it. */
  async run(request: Omit<Request, "mark">, listen: Listener, signal: AbortSignal): Promise<Death | undefined> {
    if (this.death) return this.death;
    const exchange = new Exchange(listen, this.#results);
    const timers: NodeJS.Timeout[] = [];
    const nudge = () => this.#process.kill("SIGINT");
    const giveUp = () =>
      this.kill({ name: "KernelDied", value: "the kernel was stopped, since a cell ignored its interrupt" });
    const interrupt = () => {
      // A kernel takes no notice of a signal between cells.
      if (exchange.stages.stdout === "before") exchange.onBegin = nudge;
      else nudge();
      timers.push(setTimeout(nudge, GRACE_MS), setTimeout(giveUp, 2 * GRACE_MS));
    };
    this.#exchange = exchange;
    this.#process.stdin.write(this.#dialect.request({ mark: exchange.mark, ...request }));
    if (signal.aborted) interrupt();
    else signal.addEventListener("abort", interrupt);
    await exchange.ended;
    signal.removeEventListener("abort", interrupt);
    for (const timer of timers) clearTimeout(timer);
    for (const reader of Object.values(exchange.readers)) reader.close();
    this.#exchange = undefined;
    return this.death;
  }
}
