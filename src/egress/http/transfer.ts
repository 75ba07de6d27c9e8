import type { Socket } from "node:net";
import { pipeline, Readable, type Transform, type Writable } from "node:stream";
import { messageOf } from "../../errors.ts";
import type { Admission, HttpRequest, Scrubber } from "../../policy/ports.ts";
import type { Connection, Context } from "../context.ts";
import { Refused } from "../refusal.ts";
import { couple } from "../relay.ts";
import { type Facts, report } from "../report.ts";
import type { RequestBody } from "./body.ts";
import type { Call } from "./call.ts";
import {
  type Exchange,
  groupHeaders,
  HOP_BY_HOP,
  isGrpc,
  type RawHeaders,
  type ResponseHead,
  type UpstreamResponse,
  withoutHeaders,
} from "./message.ts";
import { isPlain, scrubBody, scrubWhole } from "./scrub.ts";
import { checkHandshake, readMessages, scrubFrames } from "./websocket.ts";

/** `Alt-Svc` would send the client to QUIC or to another host, where it is refused. */
const staysHere = (name: string) => HOP_BY_HOP.has(name) || name === "alt-svc" || name.startsWith(":");

const isEmpty = ({ method }: HttpRequest, status: number) => method === "HEAD" || status === 204 || status === 304;

/** An empty HTTP/2 body ends without being read, and so may have ended already. */
function whenEnded(stream: Readable, listener: () => void): void {
  if (stream.readableEnded) listener();
  else stream.once("end", listener);
}

/** A gRPC client shows a reason only if it comes in gRPC's own terms. */
function grpcFailure(status: number, message: string): Record<string, string> {
  const [permissionDenied, unavailable] = ["7", "14"];
  const code = status === 403 ? permissionDenied : unavailable;
  return { "content-type": "application/grpc", "grpc-status": code, "grpc-message": encodeURI(message) };
}

/** Carries one request's body up and its response down, with back-pressure, and ends both if either side fails. */
export class Transfer {
  readonly exchange: Exchange;
  readonly body: RequestBody;
  readonly facts: Facts;
  scrubber: Scrubber | undefined;
  /** Whether a registry preset serves it. No cookie then passes, in either direction. */
  isDownload = false;
  rewriteResponse: Admission["response"];
  /** Whether it has failed, or the client is done with it. */
  over = false;
  readonly #context: Context;
  readonly #steps: Transform[] = [];
  #call: Call | undefined;
  #gone: AbortController | undefined;
  #responded = false;
  #begun: Writable | undefined;

  constructor(context: Context, exchange: Exchange, { target, parent, secure }: Connection, body: RequestBody) {
    this.#context = context;
    this.exchange = exchange;
    this.body = body;
    this.facts = { parent, target, protocol: secure ? "https" : "http" };
  }

  /** Fires once it is over. */
  get signal(): AbortSignal {
    this.#gone ??= new AbortController();
    if (this.over) this.#gone.abort();
    return this.#gone.signal;
  }

  /** Logs the request. Nothing is sent before this has returned. */
  allow(reason: string): void {
    this.facts.parent = this.#context.record({ type: "egress", decision: "allow", reason, ...this.facts });
  }

  /** `whole` is the body where it has been read already. */
  send(call: Call, whole: Buffer | undefined, rewrite: Transform | undefined): void {
    const { exchange } = this;
    const { budget } = this.#context;
    this.#call = call;
    const sink = call.body;
    if (this.over) call.cancel();
    else if (whole) sink?.end(whole);
    else if (sink) {
      const steps = [...(budget.countsBytes ? [budget.meter()] : []), ...(rewrite ? [rewrite] : [])];
      const source = this.#through(
        this.body.stream((error) => this.fail(error)),
        steps,
      );
      whenEnded(source, () => (exchange.bodyIsWhole() ? sink.end() : call.cancel()));
      source.pipe(sink, { end: false });
    }
  }

  deliver(response: UpstreamResponse, request: HttpRequest): void {
    const { scrubber } = this;
    const { status, body, socket } = response;
    if (socket) this.#openWebSocket(response.headers, socket, request);
    if (socket || this.over) return;
    const statusText = response.statusText && (scrubber?.text(response.statusText) ?? response.statusText);
    const head = { status, statusText, headers: response.headers };
    const rewrite = this.rewriteResponse?.({ status, headers: groupHeaders(head.headers) });
    if (rewrite && !isEmpty(request, status)) {
      if (!isPlain(head.headers))
        throw new Refused({ reason: "its response is compressed unasked, and must be read", status: 502 });
      head.headers = withoutHeaders(head.headers, (name) => name === "content-length");
      this.#stream(
        head,
        Buffer.isBuffer(body) ? Readable.from([body], { objectMode: false }) : body,
        response.trailers,
        request,
        rewrite,
      );
    } else if (!Buffer.isBuffer(body)) {
      // HTTP/2 may end even these in a frame of their own.
      if (isEmpty(request, status)) this.#respond(head, Buffer.alloc(0));
      else this.#stream(head, body, response.trailers, request);
    } else if (!scrubber || body.length === 0) this.#respond(head, body);
    else if (isPlain(head.headers)) this.#respond(head, scrubWhole(scrubber, body));
    else this.#stream(head, Readable.from([body], { objectMode: false }), undefined, request);
  }

  begin(headers: Record<string, string>): (text: string) => void {
    const sink = this.exchange.stream({ status: 200, headers: Object.entries(headers).flat() }, true);
    this.#begun = sink;
    this.#responded = true;
    return (text) => void (this.over || sink.writableNeedDrain || sink.write(text));
  }

  /** Answers in the gateway's own words. */
  reply(status: number, headers: Record<string, string>, text: string): void {
    const body = Buffer.from(text);
    const given = withoutHeaders(Object.entries(headers).flat(), (name) => name === "content-length");
    const head = { status, headers: [...given, "content-length", `${body.length}`] };
    this.#respond(head, this.exchange.method === "HEAD" ? Buffer.alloc(0) : body);
  }

  /** Logs the cause, and tells the client in whatever way is left. It never throws. */
  fail(error: unknown): void {
    if (this.over && !(error instanceof Refused)) return;
    const gone = this.over;
    this.close();
    const cause = error instanceof Refused || !this.scrubber ? error : new Error(this.scrubber.text(messageOf(error)));
    const { status, body } = report(this.#context, this.facts, cause);
    if (gone) return;
    if (this.#responded) {
      this.exchange.abort();
      return;
    }
    try {
      if (this.exchange.version === "2" && isGrpc(groupHeaders(this.exchange.headers)))
        this.reply(200, grpcFailure(status, body.error), "");
      else this.reply(status, { "content-type": "application/json" }, `${JSON.stringify(body)}\n`);
    } catch {
      this.exchange.abort();
    }
  }

  close(): void {
    this.over = true;
    this.#gone?.abort();
    this.#call?.cancel();
    for (const step of this.#steps) step.destroy();
  }

  #respond({ status, statusText, headers }: ResponseHead, body: Buffer): void {
    if (this.#begun) {
      this.#begun.write(body);
      this.exchange.end([]);
    } else this.exchange.respond({ status, statusText, headers: this.#passOn(headers) }, body);
    this.#responded = true;
    this.body.drop();
  }

  #stream(
    head: ResponseHead,
    body: Readable,
    trailersOf: UpstreamResponse["trailers"],
    request: HttpRequest,
    rewrite?: Transform,
  ): void {
    const { exchange, scrubber } = this;
    const { steps, headers } = scrubber
      ? scrubBody(scrubber, head.headers, request.headers)
      : { ...head, steps: [] as Transform[] };
    if (rewrite) steps.push(rewrite);
    // A stream of events may send nothing for a long time.
    const flush = body.readableLength === 0 || steps.length > 0;
    const sink = this.#begun ?? exchange.stream({ ...head, headers: this.#passOn(headers) }, flush);
    this.#responded = true;

    let trailers: RawHeaders | undefined;
    const checkWhole = () => trailers ?? this.fail(new Error("its response was cut short"));
    whenEnded(body, () => {
      trailers = trailersOf ? trailersOf() : [];
      checkWhole();
    });
    if (body.destroyed) checkWhole();
    else body.once("close", checkWhole);
    if (this.over) return;
    const source = this.#through(body, steps);
    source.pipe(sink, { end: false });
    whenEnded(source, () => {
      if (this.over || !trailers) return;
      try {
        exchange.end(this.#passOn(trailers));
        this.body.drop();
      } catch (error) {
        this.fail(error);
      }
    });
  }

  #passOn(raw: RawHeaders): RawHeaders {
    const { scrubber } = this;
    const kept = withoutHeaders(raw, (name, value) =>
      name === "set-cookie" ? this.#withholds(value) : staysHere(name),
    );
    return scrubber ? kept.map((text) => scrubber.text(text)) : kept;
  }

  #withholds(cookie: string): boolean {
    return this.isDownload || this.scrubber?.allowsCookie?.(cookie.split("=", 1)[0]?.trim() ?? "") === false;
  }

  #through(source: Readable, steps: Transform[]): Readable {
    this.#steps.push(...steps);
    return steps.reduce<Readable>((from, step) => from.pipe(step.on("error", (error) => this.fail(error))), source);
  }

  #openWebSocket(headers: RawHeaders, upstream: Socket, request: HttpRequest): void {
    const { exchange, scrubber } = this;
    exchange.onClose(() => this.#responded || upstream.destroy());
    if (this.over) return void upstream.destroy();
    if (!exchange.upgrade) throw new Refused({ reason: "the server switched protocols unasked", status: 502 });
    const { inspect } = this.body;
    checkHandshake(request.headers, headers, Boolean(scrubber ?? inspect));
    const client = exchange.upgrade(this.#passOn(headers));
    this.#responded = true;
    this.#call = undefined;
    const failed = (error: unknown) => error instanceof Refused && this.fail(error);
    couple(this.#context, client, upstream, failed, inspect && readMessages(inspect));
    if (scrubber) pipeline(scrubFrames(upstream, scrubber), client, failed);
    else upstream.pipe(client);
  }
}
