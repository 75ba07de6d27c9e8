/** Signed webhooks, with the symmetric scheme of Standard Webhooks (standardwebhooks.com). */
import { createHmac, createSecretKey, type KeyObject, randomUUID, timingSafeEqual } from "node:crypto";
import { CofferdamError } from "./errors.ts";
import { hostDispatcher } from "./host-request.ts";

const LEAST_KEY_BYTES = 24;
const TOLERANCE_SECONDS = 300;
const LARGEST_REPLY = 64 * 1024;

export interface Endpoint {
  url: URL;
  key: KeyObject;
  /** PEM certificates to trust beside the host's. */
  ca?: string[];
}

export interface WebhookMessage {
  /** Such as `approval.requested`. */
  type: string;
  data: unknown;
  /** Give a retry the first attempt's, so that the receiver can drop a duplicate. It holds no dot. */
  id?: string;
}

export interface WebhookReply {
  status: number;
  headers: Record<string, string | string[] | undefined>;
  body: Buffer;
}

export const newMessageId = () => `msg_${randomUUID()}`;

/** `secret` is `whsec_` and base64, as the standard's libraries take it. `name` says where it came from. */
export function webhookKey(secret: string, name: string): KeyObject {
  const base64 = /^(?:whsec_)?([A-Za-z0-9+/]+={0,2})$/.exec(secret)?.[1] ?? "";
  const bytes = Buffer.from(base64, "base64");
  if (bytes.length >= LEAST_KEY_BYTES) return createSecretKey(bytes);
  throw new CofferdamError("credential", `${name} is no webhook secret: ${LEAST_KEY_BYTES} or more bytes, in base64`, {
    fix: 'Make one: echo "whsec_$(openssl rand -base64 32)"',
  });
}

function signature(key: KeyObject, id: string, timestamp: string, body: string | Buffer): string {
  return `v1,${createHmac("sha256", key).update(`${id}.${timestamp}.`).update(body).digest("base64")}`;
}

/** Whether the holder of the key signed this, within the last minutes. */
export function isSigned(key: KeyObject, { headers, body }: Omit<WebhookReply, "status">): boolean {
  const { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": offered } = headers;
  if (typeof id !== "string" || typeof timestamp !== "string" || typeof offered !== "string") return false;
  // A dot in either would let signed bytes be cut into other fields.
  if (id.includes(".") || !/^\d+$/.test(timestamp)) return false;
  if (Math.abs(Date.now() / 1000 - Number(timestamp)) > TOLERANCE_SECONDS) return false;
  const expected = Buffer.from(signature(key, id, timestamp, body));
  const candidates = offered.split(" ").map((text) => Buffer.from(text));
  return candidates.some((one) => one.length === expected.length && timingSafeEqual(one, expected));
}

/** One attempt, which follows no redirect. It rejects if no reply came within `deadline` milliseconds. */
export async function sendWebhook(
  { url, key, ca }: Endpoint,
  { type, data, id = newMessageId() }: WebhookMessage,
  { deadline = 15_000, signal: cancel }: { deadline?: number; signal?: AbortSignal } = {},
): Promise<WebhookReply> {
  const { request } = await import("undici");
  const now = new Date();
  const timestamp = `${Math.floor(now.getTime() / 1000)}`;
  const body = JSON.stringify({ type, timestamp: now.toISOString(), data });
  const headers = {
    "content-type": "application/json",
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": signature(key, id, timestamp, body),
  };
  const timeout = AbortSignal.timeout(deadline);
  const signal = cancel ? AbortSignal.any([cancel, timeout]) : timeout;
  const dispatcher = await hostDispatcher(url, { ca, signal, maxResponseSize: LARGEST_REPLY });
  try {
    const reply = await request(url, { method: "POST", headers, body, dispatcher, signal });
    return { status: reply.statusCode, headers: reply.headers, body: Buffer.from(await reply.body.arrayBuffer()) };
  } catch (error) {
    throw timeout.aborted ? new Error(`no answer within ${deadline / 1000}s`) : error;
  } finally {
    await dispatcher.destroy();
  }
}
