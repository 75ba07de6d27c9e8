/** Runs one query at a time for a main thread that waits for it. blocking.ts is the other side. */
import { workerData } from "node:worker_threads";
import pg from "pg";
import type { Answer, Question, Setup } from "./blocking.ts";

const { settings, port, answered } = workerData as Setup;
/** Faults of the statement itself, which another try would not mend. */
const FINAL = /^(22|23|42|54)/;
const names = new Map<string, string>();
let client: pg.Client | undefined;

async function ask({ sql: text, parameters }: Question): Promise<Answer> {
  const name = names.get(text) ?? `cofferdam${names.size}`;
  names.set(text, name);
  try {
    if (!client) {
      client = new pg.Client(settings).on("error", () => {});
      await client.connect();
    }
    return { rows: (await client.query({ name, text, values: [...parameters] })).rowCount ?? 0 };
  } catch (error) {
    client?.connection.stream.destroy();
    client = undefined;
    const { message, code = "" } = error as pg.DatabaseError;
    return { problem: message || code, isFinal: FINAL.test(code) };
  }
}

port.on("message", async (question: Question) => {
  port.postMessage(await ask(question));
  Atomics.store(answered, 0, 1);
  Atomics.notify(answered, 0);
});
