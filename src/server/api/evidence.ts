/** Runs and their logs. */
import { setTimeout as sleep } from "node:timers/promises";
import { ServerError, withoutState } from "../errors.ts";
import { type Handlers, ownRuns, type RunScope, stream } from "./call.ts";

const POLL_MS = 100;
/** A proxy closes a connection that stays silent. */
const POLLS_PER_COMMENT = 150;

async function* serverSentEvents({ operator, run, caller }: RunScope, after: number): AsyncGenerator<string> {
  for (let cursor = 0, polls = 0; !caller.signal.aborted; ) {
    const page = await operator.events(run.id, { after, cursor });
    cursor = page.cursor;
    const text = page.events.map((event) => `id: ${event.seq}\ndata: ${JSON.stringify(event)}\n\n`).join("");
    if (text || ++polls % POLLS_PER_COMMENT === 0) yield text || ":\n\n";
    if (!page.more && !page.live) return;
    await sleep(page.more ? 0 : POLL_MS);
  }
}

export const evidence: Handlers<"runs" | "run" | "events" | "stream" | "chain" | "verify" | "radius"> = {
  async runs(call) {
    const [runs, own] = [await call.operator.runs(call.input), await ownRuns(call)];
    return runs.filter(({ id }) => own.has(id));
  },
  run: ({ operator, run }) => operator.run(run.id),
  events: ({ operator, run, input }) => operator.events(run.id, input),
  async stream(call) {
    const last = call.c.req.header("last-event-id");
    if (last !== undefined && !/^\d{1,15}$/.test(last)) throw new ServerError(400, "Last-Event-ID is no seq");
    return stream(call, "text/event-stream", serverSentEvents(call, Number(last ?? call.input.after ?? 0)));
  },
  chain: ({ operator, run, input }) => operator.chain(run.id, input.seq),
  async verify({ operator, run, input }) {
    const { problem, ...verification } = await operator.verify(run.id, input);
    return { ...verification, problem: problem && withoutState(problem) };
  },
  radius: ({ operator, run }) => operator.radius(run.id),
};
