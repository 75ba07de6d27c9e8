import { messageOf } from "../../errors.ts";
import { logPath } from "../head.ts";
import { LogCursor } from "../read.ts";
import { type Progress, saveProgress } from "./progress.ts";
import type { Batch, Sink } from "./sinks.ts";

const BATCH = { events: 500, bytes: 256 * 1024 };
const DEADLINE_MS = 10_000;

/** Takes one run's events to one destination, in order and at least once. The log is its queue: it holds one batch. */
export class Courier {
  readonly progress: Progress;
  /** Why the last attempt failed, if it did. */
  problem: string | undefined;
  /** Events that the receiver took and threw away. */
  rejected = 0;
  readonly #run: string;
  readonly #sink: Sink;
  readonly #cursor: LogCursor;
  #batch: Batch | undefined;

  constructor(run: string, progress: Progress, sink: Sink) {
    this.#run = run;
    this.progress = progress;
    this.#sink = sink;
    this.#cursor = new LogCursor(logPath(run));
  }

  /** Sends all that has been written, and says whether that worked. It never rejects. One call at a time. */
  async deliver(cancel?: AbortSignal): Promise<boolean> {
    try {
      for (this.#batch ??= this.#next(); this.#batch; this.#batch = this.#next()) {
        this.rejected += await this.#send(this.#batch, cancel);
        this.progress.delivered = this.#batch.last;
        this.#batch = undefined;
        saveProgress(this.#run, this.progress);
      }
      this.problem = undefined;
    } catch (error) {
      this.problem = cancel?.aborted ? (this.problem ?? "it was too slow") : messageOf(error) || "it cannot be reached";
    }
    return this.problem === undefined;
  }

  async #send(batch: Batch, cancel?: AbortSignal): Promise<number> {
    cancel?.throwIfAborted();
    // Not AbortSignal.any, which on Node 20 keeps something for each use for as long as `cancel` lives.
    const attempt = new AbortController();
    const abort = () => attempt.abort(new Error(`no answer within ${DEADLINE_MS / 1000}s`));
    const timer = setTimeout(abort, DEADLINE_MS);
    cancel?.addEventListener("abort", abort);
    try {
      return await this.#sink.send(batch, attempt.signal);
    } catch (error) {
      throw attempt.signal.reason ?? error;
    } finally {
      clearTimeout(timer);
      cancel?.removeEventListener("abort", abort);
    }
  }

  #next(): Batch | undefined {
    let batch: Batch | undefined;
    let start = this.#cursor.offset;
    for (const event of this.#cursor.read()) {
      const item = this.#sink.encode(event);
      if (event.seq <= this.progress.delivered) {
        start = this.#cursor.offset;
        continue;
      }
      batch ??= { first: event.seq, last: event.seq, items: [] };
      batch.last = event.seq;
      if (batch.items.push(item) >= BATCH.events || this.#cursor.offset - start >= BATCH.bytes) break;
    }
    return batch;
  }
}
