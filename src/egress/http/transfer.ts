import type { Socket } from "node:net";
import { pipeline, type Readable, type Transform } from "node:stream";
import { messageOf } from "../../errors.ts";
import type { HttpRequest, Scrubber } from "../../policy/ports.ts";
import type { Connection, Context } from "../context.ts";
import { Refused } from "../refusal.ts";
import { couple } from "../relay.ts";
import { type Facts, report } from "../report.ts";
import type { Call } from "./call.ts";
import {
  type Exchange,
  groupHeaders,
  HOP_BY_HOP,
  type RawHeaders,
  type UpstreamResponse,
  withoutHeaders,
} from "./message.ts";
import { scrubBody } from "./scrub.ts";
import { checkHandshake, scrubFrames } from "./websocket.ts";

/** `Alt-Svc` would send the client to QUIC or to another host, where it is refused. */
const staysHere = (name: string) => HOP_BY_HOP.has(name) || name === "alt-svc" || name.startsWith(":");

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
  readonly facts: Facts;
  scrubber: Scrubber | undefined;
  /** How much of the request's body is held in memory. */
  heldBytes = 0;
  /** Whether it has failed, or the client is done with it. */
  over = false;
  readonly #context: Context;
  readonly #steps: Transform[] = [];
  #call: Call | undefined;
  #responded = false;

  constructor(context: Context, exchange: Exchange, { target, parent, secure }: Connection) {
    this.#context = context;
    this.exchange = exchange;
    this.facts = { parent, target, protocol: secure ? "https" : "http" };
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
    if (this.over) {
      call.cancel();
      return;
    }
    if (!exchange.hasBody) return void call.body.end();
    if (whole) return void call.body.end(whole);
    exchange.proceed();
    const steps = [...(budget.countsBytes ? [budget.meter()] : []), ...(rewrite ? [rewrite] : [])];
    if (exchange.body.readableLength === 0) call.flush();
    const source = this.#through(exchange.body, steps);
    whenEnded(source, () => (exchange.bodyIsWhole() ? call.body.end() : call.cancel()));
    source.pipe(call.body, { end: false });
  }

  deliver(response: UpstreamResponse & { socket?: Socket }, request: HttpRequest): void {
    const { exchange, scrubber } = this;
    const { status, body } = response;
    if (response.socket) {
      this.#openWebSocket(response.headers, response.socket, request);
      return;
    }
    if (this.over) return;
    if (status < 200) throw new Error(`it answered ${status} out of turn`);
    const complete = response.complete || request.method === "HEAD" || status === 204 || status === 304;
    const { steps = [], headers } =
      scrubber && !complete ? scrubBody(scrubber, response.headers, request.headers) : { headers: response.headers };
    const statusText = response.statusText && (scrubber?.text(response.statusText) ?? response.statusText);
    const sink = exchange.respond({ status, statusText, headers: this.#passOn(headers), complete });
    this.#responded = true;
    if (complete) {
      this.#finish(body);
      return;
    }

    // The head travels with the first bytes if they are here. A stream of events may send none for a long time.
    if (body.readableLength === 0 || steps.length > 0) exchange.flush();
    let trailers: RawHeaders | undefined;
    const checkWhole = () => trailers ?? this.fail(new Error("its response was cut short"));
    whenEnded(body, () => {
      trailers = response.trailers();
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
        this.#finish(body);
      } catch (error) {
        this.fail(error);
      }
    });
  }

  /** Answers in the gateway's own words. */
  reply(status: number, headers: Record<string, string>, text: string): void {
    const { exchange } = this;
    const body = Buffer.from(text);
    const given = withoutHeaders(
      Object.entries(headers).flat(),
      (name) => staysHere(name) || name === "content-length",
    );
    const complete = exchange.method === "HEAD" || body.length === 0;
    const sink = exchange.respond({ status, headers: [...given, "content-length", `${body.length}`], complete });
    this.#responded = true;
    if (!complete) {
      sink.write(body);
      exchange.end([]);
    }
    // Many clients read no answer until they have sent all that they have.
    exchange.body.unpipe().resume();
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
      if (this.#isGrpc()) this.reply(200, grpcFailure(status, body.error), "");
      else this.reply(status, { "content-type": "application/json" }, `${JSON.stringify(body)}\n`);
    } catch {
      this.exchange.abort();
    }
  }

  close(): void {
    this.over = true;
    this.#call?.cancel();
    for (const step of this.#steps) step.destroy();
  }

  /** A server may answer before it has the whole request, the rest of which then has nowhere to go. */
  #finish(response: Readable): void {
    if (!response.readableEnded) {
      // Read to its end, the response frees its connection for the next request.
      const call = this.#call;
      this.#call = undefined;
      response.once("end", () => call?.cancel()).resume();
    }
    this.exchange.body.unpipe().resume();
  }

  #isGrpc(): boolean {
    const { version, headers } = this.exchange;
    return version === "2" && /^application\/grpc(?:\+|$)/.test(String(groupHeaders(headers)["content-type"]));
  }

  #passOn(raw: RawHeaders): RawHeaders {
    const { scrubber } = this;
    const kept = withoutHeaders(raw, staysHere);
    return scrubber ? kept.map((text) => scrubber.text(text)) : kept;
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
    checkHandshake(request.headers, headers, scrubber !== undefined);
    const client = exchange.upgrade(this.#passOn(headers));
    this.#responded = true;
    this.#call = undefined;
    const failed = (error: unknown) => error instanceof Refused && this.fail(error);
    couple(this.#context, client, upstream, failed);
    if (scrubber) pipeline(scrubFrames(upstream, scrubber), client, failed);
    else upstream.pipe(client);
  }
}
