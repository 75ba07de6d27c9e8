/** Decides on each request, in the order: its form, the rules, authorization, the budget, the address, the credentials. */
import type { Answer, HttpRequest, Outbound } from "../../policy/ports.ts";
import type { Ruling } from "../access.ts";
import type { Connection, Context } from "../context.ts";
import type { Dialer } from "../dial.ts";
import { Refused, throwIfRefused, unlessRefused } from "../refusal.ts";
import type { Route, Router } from "../routes.ts";
import { admit } from "./admit.ts";
import { type Allowance, RequestBody } from "./body.ts";
import { Http1Client, isForwarded } from "./client1.ts";
import type { Http2Client } from "./client2.ts";
import type { Exchange } from "./message.ts";
import { canonicalRequest } from "./request.ts";
import { askForReadable } from "./scrub.ts";
import { Transfer } from "./transfer.ts";

/** Longer paths are cut in the log, which the workload must not be able to fill cheaply. */
const LOGGED_PATH = 1024;
const IDEMPOTENT = ["GET", "HEAD", "OPTIONS"];

export class Inspector {
  readonly context: Context;
  readonly #router: Router;
  readonly #dialer: Dialer;
  readonly #http1: Http1Client;
  readonly #bodies: Allowance;
  #http2: Promise<Http2Client> | undefined;
  #inFlight = 0;

  constructor(context: Context, router: Router, dialer: Dialer) {
    this.context = context;
    this.#router = router;
    this.#dialer = dialer;
    this.#http1 = new Http1Client(dialer, context.caps);
    this.#bodies = { limit: context.caps.heldBodies, held: 0 };
  }

  serve(exchange: Exchange, connection: Connection): void {
    connection.logged = true;
    const transfer = new Transfer(this.context, exchange, connection, new RequestBody(exchange, this.#bodies));
    this.#inFlight++;
    exchange.onClose(() => {
      this.#inFlight--;
      transfer.body.release();
      transfer.close();
    });
    this.#serve(transfer, exchange, connection).catch((error) => transfer.fail(error));
  }

  async #serve(transfer: Transfer, exchange: Exchange, connection: Connection): Promise<void> {
    const { access, budget, caps, credentials, watch } = this.context;
    const { destination, parent } = connection;
    if (connection.objection) throw new Refused(connection.objection);
    const request = canonicalRequest(exchange, connection, caps.headerCount);
    const { facts } = transfer;
    facts.method = exchange.upgrade ? "WEBSOCKET" : request.method;
    facts.path = request.path.slice(0, LOGGED_PATH);
    if (watch) {
      throwIfRefused(watch.request(request, parent));
      const look = (request.hasBody || exchange.upgrade) && watch.stream(destination, request, parent);
      if (look) transfer.body.inspect = (piece) => throwIfRefused(look(piece));
    }

    const ruling = access.decideRequest(request);
    Object.assign(facts, ruling.about);
    if (ruling.effect === "deny") throw new Refused(withLoggableRule(ruling, request));
    if (this.#inFlight > caps.requestsInFlight) {
      throw new Refused({ reason: `the run has ${caps.requestsInFlight} requests in flight`, status: 429 });
    }
    const { reason, reply, response } = await admit(this.context, transfer, request, ruling);
    if (transfer.over) return;
    if (reply) {
      // Git hangs on an answer that comes before it has sent its pack.
      await transfer.body.drain();
      return transfer.reply(reply.status, reply.headers, reply.body);
    }
    transfer.rewriteResponse = response;
    const { served } = ruling;
    transfer.isDownload = served !== undefined;
    if (served && "answer" in served.verdict) return this.#answer(transfer, served.verdict, reason);
    budget.open(budget.countsBytes ? headSize(request) : 0, Number(request.headers["content-length"] ?? 0));

    const finding = this.#router.find(destination, request.secure ? "https" : "http", served?.endpoint);
    // A name that must not be dialled is refused before a credential is logged as used. One that merely does not
    // resolve may still be answered here.
    const route = await finding.catch(unlessRefused);
    const attached = await credentials.attach(served ? { ...request, headers: {} } : request, parent);
    if ("refused" in attached) throw new Refused({ reason: attached.refused, fix: attached.fix });
    if ("answer" in attached) return this.#answer(transfer, attached, reason);
    const outbound = served && "headers" in served.verdict ? served.verdict : attached;
    // As with any failure to get through, the request is logged first.
    if (!route) transfer.allow(reason);
    await this.#forward(transfer, request, outbound, route ?? (await finding), reason);
  }

  async #answer(transfer: Transfer, { answer }: Answer, reason: string): Promise<void> {
    const body = await transfer.body.read(this.context.caps.answeredBody);
    transfer.allow(reason);
    const { status, headers, body: text } = await answer(body.toString());
    transfer.reply(status, headers, text);
  }

  async #forward(transfer: Transfer, request: HttpRequest, outbound: Outbound, route: Route, reason: string) {
    const { budget, caps, credentials } = this.context;
    const { exchange } = transfer;
    const login = isForwarded(route) && route.proxy?.headers["proxy-authorization"];
    // A proxy's error page may quote the request that it was sent.
    const scrubber = credentials.scrubber(request, login ? login.replace("Basic ", "") : undefined);
    transfer.scrubber = scrubber;

    let { headers } = outbound;
    let whole: Buffer | undefined;
    if (outbound.signBody) {
      whole = await transfer.body.read(caps.signedBody);
      budget.send(whole.length);
      headers = await outbound.signBody(whole);
    }
    const { method, hasBody } = request;
    const target = request.path + (outbound.search ?? request.search);
    if (scrubber || (exchange.upgrade && transfer.body.inspect)) headers = askForReadable(headers);
    if (transfer.rewriteResponse) headers = { ...headers, "accept-encoding": "identity" };
    const outgoing = { method, target, headers, hasBody };
    transfer.allow(reason);

    for (let retries = !hasBody && IDEMPOTENT.includes(method) ? 2 : 0; !transfer.over; retries--) {
      const client = exchange.version === "2" ? await this.#http2Client() : this.#http1;
      const call = await client.send(route, outgoing);
      transfer.send(call, whole, outbound.body);
      const response = await call.response.catch((error) => {
        if (retries === 0 || !call.metStaleConnection()) throw error;
      });
      if (response) return transfer.deliver(response, request);
    }
  }

  #http2Client(): Promise<Http2Client> {
    this.#http2 ??= import("./client2.ts").then(
      ({ Http2Client }) => new Http2Client(this.#dialer, this.context.caps, this.#http1),
    );
    return this.#http2;
  }
}

function withLoggableRule(ruling: Ruling & { effect: "deny" }, { path }: HttpRequest) {
  return path.length > LOGGED_PATH && ruling.rule?.includes("/") ? { ...ruling, rule: undefined } : ruling;
}

/** As HTTP/1.1 would write it, before any credential is attached. */
function headSize({ method, path, search, headers }: HttpRequest): number {
  const lines = Object.entries(headers).flatMap(([name, value]) =>
    [value].flat().map((text) => `${name}: ${text}\r\n`),
  );
  return `${method} ${path}${search} HTTP/1.1\r\n${lines.join("")}\r\n`.length;
}
