/** The two ways out for events. */
import type { KeyObject } from "node:crypto";
import { request } from "undici";
import { hostDispatcher } from "../../host-request.ts";
import { sendWebhook } from "../../webhook.ts";
import type { RunEvent } from "../events.ts";
import { Spans, traceRequest } from "./spans.ts";

const LARGEST_REPLY = 1024 ** 2;

export interface Batch {
  first: number;
  last: number;
  items: unknown[];
}

export interface Sink {
  /** Called once for each event, in order. */
  encode(event: RunEvent): unknown;
  /** Rejects unless the batch was taken. Gives how many of its events the receiver then threw away. */
  send(batch: Batch, signal: AbortSignal): Promise<number>;
}

/** The reply's text is left out: a receiver may quote the header that it refused. */
function requireSuccess(status: number): void {
  if (status < 200 || status > 299) throw new Error(`it answered ${status}`);
}

function rejectedSpans(reply: string): number {
  try {
    return Number(JSON.parse(reply).partialSuccess.rejectedSpans) || 0;
  } catch {
    return 0;
  }
}

export function otlpSink(run: string, address: URL, headers: Record<string, string>, ca?: string[]): Sink {
  const url = new URL(address);
  if (!/\/traces\/?$/.test(url.pathname)) url.pathname = url.pathname.replace(/\/?$/, "/v1/traces");
  const spans = new Spans();
  return {
    encode: (event) => spans.of(event),
    async send({ items }, signal) {
      const dispatcher = await hostDispatcher(url, { ca, signal, maxResponseSize: LARGEST_REPLY });
      try {
        const message = { headers: { ...headers, "content-type": "application/json" }, body: traceRequest(run, items) };
        const { statusCode, body } = await request(url, { method: "POST", ...message, dispatcher, signal });
        const reply = await body.text();
        requireSuccess(statusCode);
        return rejectedSpans(reply);
      } finally {
        await dispatcher.destroy();
      }
    },
  };
}

export function webhookSink(run: string, url: URL, key: KeyObject, ca?: string[]): Sink {
  return {
    encode: (event) => event,
    async send({ first, last, items }, signal) {
      const message = {
        type: "log.events",
        id: `msg_${run}_${first}_${last}`,
        data: { version: 1, run, events: items },
      };
      requireSuccess((await sendWebhook({ url, key, ca }, message, { signal })).status);
      return 0;
    },
  };
}
