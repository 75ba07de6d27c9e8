/** A context within one run: its queue of cells, and the kernel that serves it. */
import type { Labelled } from "../../sandbox/programs/direct.ts";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Acting } from "../../sandbox/types.ts";
import { type Allowance, hold, PER_STREAM, type Source } from "../allowance.ts";
import { ServerError } from "../errors.ts";
import { type Death, Kernel, type Listener } from "./kernel.ts";
import { DIALECTS, type Language } from "./languages.ts";

/** As a client sees it. */
export interface ContextInfo {
  id: string;
  language: Language;
  cwd: string;
}

export interface Place {
  box: Sandbox;
  env: Record<string, string>;
  /** The sandbox's limit, in bytes. */
  memory: number;
  /** For results on their way to clients. */
  results: Allowance;
  /** The tenant's part of the server's memory. */
  share: Source;
}

export interface Cell {
  code: string;
  env: Record<string, string>;
}

const FRESH = "What it held is gone, and the context goes on with a new kernel.";

/** The memory limit ends the whole sandbox. So a kernel gives up earlier, leaving room for the tier and for overshoot. */
const budgetWithin = (limit: number) => Math.floor(Math.max(limit * 0.85 - 96 * 1024 ** 2, limit / 2));

/** A kernel can fill its streams whether or not a client is there. */
function counted(share: Source, start: () => Labelled): Labelled {
  const release = hold(share, PER_STREAM);
  try {
    const process = start();
    void process.exited.then(release);
    return process;
  } catch (error) {
    release();
    throw error;
  }
}

export class CodeContext {
  readonly #info: ContextInfo;
  readonly #place: Place;
  #kernel: Kernel | undefined;
  #acting: Acting = {};
  #queue: Promise<unknown> = Promise.resolve();
  /** A client counts on what the kernel holds, and has to be told if that is lost. */
  #holdsState = false;
  #isRemoved = false;

  constructor(info: ContextInfo, place: Place) {
    this.#info = info;
    this.#place = place;
  }

  #inTurn<Result>(action: () => Promise<Result>): Promise<Result> {
    const result = this.#queue.then(action);
    this.#queue = result.catch(() => {});
    return result;
  }

  /** The kernel that a snapshot kept, if it kept one. */
  async #adopt(): Promise<Kernel | undefined> {
    const { box, memory, results, share } = this.#place;
    const process = counted(share, () => box.direct.adopt(`@kernel ${this.#info.id}`));
    return (await process.started) && new Kernel(process, DIALECTS[this.#info.language](memory), results);
  }

  #spawn(): Kernel {
    const { id, language, cwd } = this.#info;
    const { box, env, memory, results, share } = this.#place;
    const dialect = DIALECTS[language](budgetWithin(memory));
    this.#acting = {};
    const process = counted(share, () =>
      box.direct.spawn(dialect.command, { cwd, env, acting: this.#acting }, `@kernel ${id}`),
    );
    process.stdin.write(dialect.source);
    return new Kernel(process, dialect, results);
  }

  /** Gives a kernel that is ready for a cell, or one that says why it died. */
  async #ready(signal: AbortSignal): Promise<Kernel> {
    if (this.#isRemoved) throw new ServerError(404, "the context has been removed");
    if (this.#kernel && !this.#kernel.death) return this.#kernel;
    const kept = this.#kernel ? undefined : await this.#adopt();
    if (this.#isRemoved) {
      kept?.kill({ name: "ContextRestarting", value: "the context was removed" });
      return this.#ready(signal);
    }
    const kernel = kept ?? this.#spawn();
    this.#kernel = kernel;
    const death = await kernel.run({}, async () => {}, signal);
    if (death?.name === "KernelNotFound") {
      const [program] = DIALECTS[this.#info.language](0).command;
      death.value = `${this.#info.language} needs ${program}, which is not on this sandbox's PATH; use a template whose image has it`;
    }
    return kernel;
  }

  /** @throws ServerError 422 if its kernel cannot start. */
  start(signal: AbortSignal): Promise<void> {
    return this.#inTurn(async () => {
      const { death } = await this.#ready(signal);
      if (death) throw new ServerError(422, death.value);
    });
  }

  /** Gives the reason if the kernel did not live through it. A cell whose `signal` aborts while it waits never runs. */
  run(cell: Cell, listen: Listener, signal: AbortSignal): Promise<Death | undefined> {
    const { box } = this.#place;
    return this.#inTurn(async () => {
      if (signal.aborted) return undefined;
      const lost = this.#holdsState && this.#kernel?.death;
      if (lost) await listen({ type: "stderr", text: `cofferdam: ${lost.value}. ${FRESH}\n` });
      this.#holdsState = false;
      const kernel = await this.#ready(signal);
      if (kernel.death || signal.aborted) return kernel.death;
      // What the log hears of late must not be put down to the wrong cell.
      await box[GATE].flush();
      const { id, language } = this.#info;
      const acting = this.#acting;
      acting.seq = await box.step({
        tool: "run_code",
        trigger: { source: `${language} context ${id}`, text: cell.code },
      });
      acting.first ??= acting.seq;
      this.#holdsState = true;
      // The client may have left meanwhile.
      const death = signal.aborted ? undefined : await kernel.run(cell, listen, signal);
      await box[GATE].flush();
      acting.seq = undefined;
      if (!death || signal.aborted) return undefined;
      this.#holdsState = false;
      return { name: death.name === "KernelNotFound" ? "KernelDied" : death.name, value: `${death.value}. ${FRESH}` };
    });
  }

  /** Ends its kernel at once, with the cell that is running. Cells that wait get a new one, unless it is removed. */
  async stop(how: "restarted" | "removed"): Promise<void> {
    this.#isRemoved ||= how === "removed";
    const death = { name: "ContextRestarting", value: `the context was ${how}` };
    this.#holdsState = false;
    (this.#kernel ?? (await this.#adopt()))?.kill(death);
  }
}
