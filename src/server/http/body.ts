/** Reads a request's body within a size and a time. */

import type { IncomingMessage } from "node:http";
import type { Context } from "hono";
import type * as z from "zod/mini";
import { formatKeyPath, parseWith } from "../../policy/problems.ts";
import { formatDuration, formatSize } from "../../policy/units.ts";
import { hold, PER_PIECE } from "../allowance.ts";
import { ServerError } from "../errors.ts";
import type { Env } from "./auth.ts";

const MOST_BYTES = 1024 ** 2;
const MOST_DEPTH = 64;
/** A body is kept as its pieces, whole, as text and parsed. A value costs more than its bytes. */
const COST = { byte: 4, value: 64 };

/**
 * For an upload, or a stream that must keep coming. With `whole`, the time counts for all of it, not for each piece.
 *
 * @throws ServerError 413 past `limit` bytes, and 408 when the client falls silent.
 */
export async function* bodyPieces(c: Context<Env>, limit: number, whole = false): AsyncGenerator<Uint8Array> {
  const tooLarge = () => new ServerError(413, `the request's body is larger than ${formatSize(limit)}`);
  if (Number(c.req.header("content-length")) > limit) throw tooLarge();
  const { incoming, outgoing } = c.env;
  const { patience } = c.var;
  const began = performance.now();
  for (let size = 0; ; ) {
    // Once the request has been answered, the rest is thrown away, and part of a body must not pass for all of it.
    const piece: Buffer | null = outgoing.writableEnded ? null : incoming.read();
    if (piece) {
      size += piece.length;
      if (size > limit) throw tooLarge();
      yield piece;
    } else if (outgoing.writableEnded || incoming.readableAborted) {
      throw new ServerError(400, "the request's body broke off");
    } else if (incoming.complete) {
      return;
    } else if (!(await stirs(incoming, patience - (whole ? performance.now() - began : 0)))) {
      throw new ServerError(408, `the request's body took over ${formatDuration(patience)}`);
    }
  }
}

/** Whether more of the body came, or its end, in that time. */
function stirs(incoming: IncomingMessage, milliseconds: number): Promise<boolean> {
  return new Promise((resolve) => {
    const settle = (stirred: boolean) => {
      clearTimeout(timer);
      incoming.off("readable", stir).off("close", stir);
      resolve(stirred);
    };
    const stir = () => settle(true);
    const timer = setTimeout(settle, Math.max(1, milliseconds), false);
    incoming.on("readable", stir).on("close", stir);
  });
}

/** A client may have sent all of a body that was refused halfway, and will send its next request behind it. */
export function discardRest(incoming: IncomingMessage, patience: number): void {
  incoming.unpipe().on("data", () => {});
  incoming.resume();
  if (incoming.complete) return;
  setTimeout(() => incoming.complete || incoming.socket.destroy(), patience).unref();
}

export async function readBody(c: Context<Env>, limit = MOST_BYTES): Promise<Buffer> {
  const pieces: Uint8Array[] = [];
  for await (const piece of bodyPieces(c, limit, true)) {
    hold(c.var.caller.memory, PER_PIECE + COST.byte * piece.length);
    pieces.push(piece);
  }
  const body = Buffer.concat(pieces);
  c.set("body", body);
  return body;
}

function countValues(value: unknown, depth = 0): number {
  if (typeof value !== "object" || value === null) return 1;
  if (depth >= MOST_DEPTH) throw new ServerError(400, `the request's body is nested more than ${MOST_DEPTH} deep`);
  return Object.values(value).reduce((total, item) => total + countValues(item, depth + 1), 1);
}

/** No bytes count as `{}`. What the schema refuses is a 400 that names the key. */
export function parseJson<Schema extends z.ZodMiniType>(
  c: Context<Env>,
  schema: Schema,
  bytes: Buffer,
): z.output<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes) || "{}");
  } catch {
    throw new ServerError(400, "the request's body is not JSON in UTF-8");
  }
  hold(c.var.caller.memory, COST.value * countValues(value));
  return parseWith(schema, value, (path) => formatKeyPath(path) || "the request's body");
}

export async function readJson<Schema extends z.ZodMiniType>(
  c: Context<Env>,
  schema: Schema,
  limit = MOST_BYTES,
): Promise<z.output<Schema>> {
  const bytes = await readBody(c, limit);
  if (c.req.header("content-encoding")) throw new ServerError(415, "send JSON without a Content-Encoding");
  return parseJson(c, schema, bytes);
}
