/** The server's side of the Connect protocol, in JSON: unary calls, and streams to the client. */
import type { ServerResponse } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import type * as z from "zod/mini";
import { hold, PER_STREAM } from "../allowance.ts";
import type { Caller, Env } from "../app.ts";
import { ServerError, toServerError } from "../errors.ts";
import type { Entered } from "../fleet/types.ts";
import { parseJson, readBody, readJson } from "../http/body.ts";
import { json } from "../http/reply.ts";
import { report } from "../report.ts";

const LARGEST_MESSAGE = 16 * 1024 ** 2;
const LONGEST_TIMER = 2 ** 31 - 1;
/** Clients and proxies give up on a silent response. */
const KEEPALIVE_MS = 30_000;
const [HEADER, END_OF_STREAM] = [5, 2];
const STREAM_TYPE = "application/connect+json";

/** The package picks its error class by these. `unavailable` means to it that the sandbox is gone. */
const CODES: Record<number, string> = {
  400: "invalid_argument",
  401: "unauthenticated",
  403: "permission_denied",
  404: "not_found",
  408: "deadline_exceeded",
  409: "failed_precondition",
  413: "invalid_argument",
  415: "invalid_argument",
  422: "invalid_argument",
  429: "resource_exhausted",
  499: "canceled",
  501: "unimplemented",
  502: "unavailable",
  503: "resource_exhausted",
  504: "deadline_exceeded",
  507: "failed_precondition",
};

export class AlreadyExists extends ServerError {
  constructor(message: string) {
    super(409, message);
  }
}

export interface Call extends Entered, Pick<Caller, "signal" | "memory" | "share"> {
  /** In milliseconds, if the client set one. */
  timeout?: number;
}

/** Gives the call once its token and user have been checked. */
export type Admit = () => Promise<Call>;
export type Method = (c: Context<Env>, admit: Admit) => Promise<Response>;

function describe(thrown: unknown) {
  const error = toServerError(thrown);
  if (error.status === 500) report("a call to a sandbox failed", error.cause ?? error);
  const code = error instanceof AlreadyExists ? "already_exists" : (CODES[error.status] ?? "internal");
  return { error, body: { code, message: error.message } };
}

function requireType(c: Context<Env>, type: string): void {
  if (c.req.header("content-type")?.split(";")[0]?.trim().toLowerCase() === type) return;
  throw new ServerError(415, `this call takes ${type}; binary Protobuf and gRPC are not supported`);
}

export function unary<Schema extends z.ZodMiniType>(
  schema: Schema,
  handle: (request: z.output<Schema>, call: Call) => Promise<unknown>,
): Method {
  return async (c, admit) => {
    try {
      const call = await admit();
      requireType(c, "application/json");
      return json(c, (await handle(await readJson(c, schema, LARGEST_MESSAGE), call)) ?? {});
    } catch (thrown) {
      const { error, body } = describe(thrown);
      const headers = error.retryAfter ? { "retry-after": `${error.retryAfter}` } : undefined;
      return Response.json(body, { status: error.status, headers });
    }
  };
}

function envelope(flags: number, message: object): Buffer {
  const text = JSON.stringify(message);
  const bytes = Buffer.allocUnsafe(HEADER + Buffer.byteLength(text));
  bytes.writeUInt8(flags);
  bytes.writeUInt32BE(bytes.write(text, HEADER), 1);
  return bytes;
}

function openEnvelope(bytes: Buffer): Buffer {
  if (bytes.length < HEADER || bytes[0] !== 0 || bytes.readUInt32BE(1) !== bytes.length - HEADER) {
    throw new ServerError(400, "the request's body must be one uncompressed Connect message");
  }
  return bytes.subarray(HEADER);
}

export class Stream {
  readonly #response: ServerResponse;
  /** Settles once nothing more can be sent. */
  readonly closed: Promise<void>;
  #close = () => {};
  #isOpen = true;

  constructor(response: ServerResponse) {
    this.#response = response.writeHead(200, { "content-type": STREAM_TYPE, "x-accel-buffering": "no" });
    this.closed = new Promise((resolve) => {
      this.#close = () => {
        this.#isOpen = false;
        resolve();
      };
    });
    if (response.closed) this.#close();
    else response.once("close", this.#close);
  }

  get isFull(): boolean {
    return this.#isOpen && this.#response.writableNeedDrain;
  }

  send(message: object): void {
    if (this.#isOpen) this.#response.write(envelope(0, message));
  }

  /** Settles when the client has caught up, or has gone. */
  async drained(): Promise<void> {
    const response = this.#response;
    if (!this.isFull) return;
    await new Promise<void>((resolve) => {
      const done = () => resolve(void response.off("drain", done).off("close", done).off(ENDED, done));
      response.on("drain", done).on("close", done).on(ENDED, done);
    });
  }

  end(thrown?: unknown): void {
    if (!this.#isOpen) return;
    this.#close();
    const { error, body } = thrown ? describe(thrown) : {};
    const metadata = error?.retryAfter && { "retry-after": [`${error.retryAfter}`] };
    this.#response.end(envelope(END_OF_STREAM, { error: body, metadata })).emit(ENDED);
  }
}

/** A response that has been ended never drains, and does not close while its client reads nothing. */
const ENDED = Symbol("ended");

export function timeoutOf(c: Context<Env>): number | undefined {
  const text = c.req.header("connect-timeout-ms") ?? "0";
  if (!/^\d{1,16}$/.test(text)) throw new ServerError(400, "Connect-Timeout-Ms must be a whole number");
  return Math.min(Number(text), LONGEST_TIMER) || undefined;
}

/** `handle` settles when the stream is to end. */
export function streaming<Schema extends z.ZodMiniType>(
  schema: Schema,
  keepalive: object,
  handle: (request: z.output<Schema>, call: Call, stream: Stream) => Promise<void>,
): Method {
  return async (c, admit) => {
    const stream = new Stream(c.env.outgoing);
    const pings = setInterval(() => stream.isFull || stream.send(keepalive), KEEPALIVE_MS);
    let deadline: NodeJS.Timeout | undefined;
    try {
      const call = await admit();
      requireType(c, STREAM_TYPE);
      const request = parseJson(c, schema, openEnvelope(await readBody(c, LARGEST_MESSAGE)));
      hold(call.memory, PER_STREAM);
      const expire = () => stream.end(new ServerError(504, `the timeout of ${call.timeout} ms ran out`));
      if (call.timeout) deadline = setTimeout(expire, call.timeout);
      await handle(request, call, stream);
      stream.end();
    } catch (error) {
      stream.end(error);
    }
    clearInterval(pings);
    clearTimeout(deadline);
    return RESPONSE_ALREADY_SENT;
  };
}
