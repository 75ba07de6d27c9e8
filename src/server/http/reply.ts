import type { Context } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { holdReply } from "../allowance.ts";
import type { Env } from "./auth.ts";

/** As `c.json`, for a reply whose size a client or a workload decides. It counts until the client has read it. */
export function json(c: Context<Env>, value: unknown, status: ContentfulStatusCode = 200): Response {
  const text = JSON.stringify(value);
  // A response keeps its text beside the bytes.
  holdReply(c.var.caller.memory, 2 * Buffer.byteLength(text));
  return c.body(text, status, { "content-type": "application/json" });
}
