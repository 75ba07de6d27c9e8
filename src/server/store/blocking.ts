/** Queries that are over when the call returns, for the log, whose writers cannot await. */
import { dirname, join } from "node:path";
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import type { CompiledQuery } from "kysely";
import type pg from "pg";
import { HELPER_PATH } from "../../paths.ts";

const RETRY_MS = 100;

export type Question = Pick<CompiledQuery, "sql" | "parameters">;
export type Answer = { rows: number } | { problem: string; isFinal: boolean };
export interface Setup {
  settings: pg.ClientConfig;
  port: MessagePort;
  answered: Int32Array;
}

export class BlockingConnection {
  readonly #answered = new Int32Array(new SharedArrayBuffer(4));
  readonly #port: MessagePort;
  readonly #worker: Worker;
  /** A question was left unanswered, so the next answer could be taken for another's. */
  #isLost = false;

  constructor(settings: pg.ClientConfig) {
    const { port1, port2: port } = new MessageChannel();
    const workerData: Setup = { settings, port, answered: this.#answered };
    this.#port = port1;
    this.#worker = new Worker(join(dirname(HELPER_PATH), "store-thread.mjs"), {
      execArgv: [],
      workerData,
      transferList: [port],
    });
  }

  /**
   * Gives the number of rows. It tries again until `deadline`, a value of `performance.now()`, so the query must be safe
   * to repeat. After a deadline has passed, the connection is of no more use.
   */
  run({ sql, parameters }: Question, deadline: number): number {
    let problem = "it does not answer";
    while (!this.#isLost && performance.now() < deadline) {
      this.#port.postMessage({ sql, parameters });
      this.#isLost = Atomics.wait(this.#answered, 0, 0, deadline - performance.now()) === "timed-out";
      if (this.#isLost) break;
      Atomics.store(this.#answered, 0, 0);
      const answer: Answer = receiveMessageOnPort(this.#port)?.message;
      if ("rows" in answer) return answer.rows;
      ({ problem } = answer);
      if (answer.isFinal) break;
      Atomics.wait(this.#answered, 0, 0, RETRY_MS);
    }
    throw new Error(`the database did not take it: ${problem}`);
  }

  async close(): Promise<void> {
    this.#isLost = true;
    await this.#worker.terminate();
  }
}
