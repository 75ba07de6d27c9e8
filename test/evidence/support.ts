import { mkdirSync } from "node:fs";
import { createServer } from "node:http";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { logPath } from "../../src/evidence/head.ts";
import { EventLog } from "../../src/evidence/log.ts";
import { newRunId } from "../../src/sandbox/runs/runs.ts";
import { listen } from "../support/upstream.ts";

/** A real, signed log with no sandbox behind it. `write` gets the recorder and the log. */
export function writeLog(write, { start = {}, end = {} } = {}) {
  const id = newRunId();
  mkdirSync(dirname(logPath(id)), { recursive: true });
  const log = new EventLog(id, { event() {}, failure() {} });
  log.record({ type: "run.start", ...start });
  write(log.record, log);
  log.close({ type: "run.end", parent: 1, ending: "closed", ...end });
  return id;
}

/** A server that keeps what it takes. Set `answer` to a status, or to undefined for silence. */
export async function receiver() {
  const state = { answer: 200, reply: "{}", requests: [] };
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (state.answer === undefined || body === undefined) return;
    if (state.answer === 200) state.requests.push({ path: request.url, headers: request.headers, body });
    response.writeHead(state.answer).end(state.reply);
  });
  const { port, close } = await listen(server);
  onTestFinished(close);
  return Object.assign(state, {
    url: `http://127.0.0.1:${port}`,
    spans: () => state.requests.flatMap(({ body }) => JSON.parse(body).resourceSpans[0].scopeSpans[0].spans),
  });
}

export const fieldOf = (span, name) =>
  Object.values(span.attributes.find(({ key }) => key === `cofferdam.${name}`)?.value ?? {})[0];

export const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
export const SPAN = "00f067aa0ba902b7";
export const TRACEPARENT = `00-${TRACE}-${SPAN}-01`;
