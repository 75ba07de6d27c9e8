/** One remote server's requests and answers, on streamable HTTP and on the HTTP+SSE transport of 2024-11-05. */
import type { Transform } from "node:stream";
import type { Question } from "../../policy/actions.ts";
import { methodsOf } from "../../policy/egress/match.ts";
import { canonicalPath } from "../../policy/egress/path.ts";
import { type RemoteMcpServer, sortedQuery, withoutEndSlash } from "../../policy/mcp.ts";
import type { Admission, GatedRequest, HttpRequest } from "../../policy/ports.ts";
import { LIST_CHANGED, type McpGate } from "./gate.ts";
import { problemWithEncoding, problemWithMirrors } from "./headers.ts";
import { MOST, TOO_LARGE } from "./json.ts";
import { CODE, failure, type Id, isRequest, readMessage, type Unreadable } from "./message.ts";
import { EventStream, eventOf, wholeBody } from "./responses.ts";

type Head = Parameters<NonNullable<Admission["response"]>>[0];

interface Answering {
  parent?: number;
  /** The request's, where it was one. */
  id?: Id;
  /** The client has been promised a stream of events, whatever the server answers with. */
  begun?: boolean;
}

const EVENTS = "text/event-stream";
const json = (status: number, body: string): Admission => ({
  reply: { status, headers: { "content-type": "application/json" }, body },
});
const ACCEPTED: Admission = { reply: { status: 202, headers: {}, body: "" } };
const placeOf = (path: string, search: string) => `${withoutEndSlash(path)}?${sortedQuery(search)}`;

export class HttpServerGate {
  readonly server: RemoteMcpServer;
  readonly #gate: McpGate;
  /** On the older transport: the streams that answers come on, by where each said to post to. */
  readonly #streams = new Map<string, EventStream>();

  constructor(server: RemoteMcpServer, gate: McpGate) {
    this.server = server;
    this.#gate = gate;
  }

  isAtUrl(request: HttpRequest): boolean {
    return this.#placeOn(request) === placeOf(this.server.path, this.server.query);
  }

  /** Whether one of its open streams said to post there. */
  isAtEndpoint(request: HttpRequest): boolean {
    return this.#streams.has(this.#placeOn(request) ?? "");
  }

  #placeOn({ host, port, secure, path, search }: HttpRequest): string | undefined {
    const { server } = this;
    return host === server.host && port === server.port && secure === server.secure ? placeOf(path, search) : undefined;
  }

  refuse({ parent }: GatedRequest, status: number, reason: string, id?: Id, code = CODE.request): Admission {
    return json(status, failure(id, code, this.#gate.refuse(reason, parent)));
  }

  questionIn(body: Buffer): Question | undefined {
    const message = readMessage(body, "client");
    return "problem" in message ? undefined : this.#gate.foresee(message);
  }

  async admit(gated: GatedRequest): Promise<Admission> {
    const { request, parent } = gated;
    const [method, other] = methodsOf(request);
    if (method !== request.method || other !== undefined) {
      return this.refuse(gated, 403, "a WebSocket or a method override would get around its gate");
    }
    if (method === "POST") return this.#post(gated);
    if (!["GET", "DELETE", "HEAD", "OPTIONS"].includes(method)) return this.refuse(gated, 405, `MCP has no ${method}`);
    if (request.hasBody && (await gated.read(MOST.bytes, (bytes) => bytes.length > 0)).length > 0) {
      return this.refuse(gated, 400, `a ${method} may have no body`);
    }
    if (method === "GET") this.#gate.observe("subscriptions/listen", parent);
    return { response: (head) => this.#response(head, gated, { parent }) };
  }

  async #post(gated: GatedRequest): Promise<Admission> {
    const gate = this.#gate;
    const { request, parent, signal } = gated;
    const { headers } = request;
    const encoding = problemWithEncoding(headers);
    if (encoding) return this.refuse(gated, 415, encoding);
    if (Number(headers["content-length"]) > MOST.bytes) return this.refuse(gated, 413, TOO_LARGE);
    const body = await gated.read(2 * MOST.bytes, (bytes) => bytes.length > MOST.bytes);
    if (body.length > MOST.bytes) return this.refuse(gated, 413, TOO_LARGE);
    const message = readMessage(body, "client");
    if ("problem" in message) return json(400, gate.reject(message, "client", parent));
    const mismatch = problemWithMirrors(headers, message, gate.catalog);
    if (mismatch) return this.refuse(gated, 400, mismatch, message.id, CODE.header);

    const place = placeOf(request.path, request.search);
    const stream = this.#streams.get(place);
    const session = `${place} ${headers["mcp-session-id"]}`;
    let early: ((text: string) => void) | undefined;
    const notify = (text: string) => {
      if (stream || !String(headers.accept).includes(EVENTS)) return stream?.add(text);
      early ??= gated.begin({ "content-type": EVENTS, "cache-control": "no-cache" });
      return early(eventOf(text));
    };
    const outcome = await gate.admit(message, { session, parent, signal, notify });
    if (!outcome.allowed) {
      const { reason, reply } = outcome;
      if (reply) return stream?.add(reply) ? ACCEPTED : json(200, early ? eventOf(reply) : reply);
      return isRequest(message) ? ACCEPTED : json(400, failure(undefined, CODE.request, reason));
    }
    const { seq = parent, listChanged } = outcome;
    if (listChanged) notify(LIST_CHANGED);
    const answering = { parent: seq, id: isRequest(message) ? message.id : undefined, begun: early !== undefined };
    return { parent: seq, response: (head) => this.#response(head, gated, answering) };
  }

  #response({ status, headers }: Head, gated: GatedRequest, { parent, id, begun }: Answering): Transform {
    const gate = this.#gate;
    const screen = (input: Buffer | string | Unreadable, otherwise: (bad: Unreadable) => string | Buffer) => {
      const message = typeof input === "string" || Buffer.isBuffer(input) ? readMessage(input, "server") : input;
      return "problem" in message ? otherwise(message) : (gate.screen(message, parent)?.text ?? "");
    };
    if (!/^text\/event-stream\b/i.test(String(headers["content-type"]))) {
      return wholeBody((body) => {
        if (begun) {
          const problem = `its answer, with the status ${status}, is none`;
          return eventOf(
            `${screen(body, (bad) => gate.reject({ ...bad, id, ...(status >= 300 && { problem }) }, "server", parent))}`,
          );
        }
        if (status === 202 || (status < 300 && id === undefined)) return "";
        // An error's page, such as what says where to log in, is no message and is taken for none.
        return screen(body, (bad) =>
          status >= 300 && Buffer.isBuffer(body) ? body : gate.reject({ ...bad, id }, "server", parent),
        );
      });
    }
    let posted: string | undefined;
    const stream: EventStream = new EventStream({
      refuse: (problem) => gate.refuse(`a stream from the server was cut: ${problem}`, parent),
      message: (data) =>
        screen(data, (bad) => {
          const error = gate.reject({ ...bad, id: bad.id ?? id }, "server", parent);
          return bad.isResponse ? error : "";
        }).toString() || undefined,
      endpoint: (text) => {
        const { secure, host, port, path, search } = gated.request;
        const base = new URL(`${secure ? "https" : "http"}://${host}:${port}${path}${search}`);
        const url = URL.canParse(text, base.href) ? new URL(text, base) : undefined;
        const target = url?.origin === base.origin && canonicalPath(url.pathname);
        if (!target) return "it says to post to another host, where calls would not be gated";
        forget();
        posted = placeOf(target, url.search);
        this.#streams.set(posted, stream);
        return undefined;
      },
    });
    const forget = () => posted && this.#streams.get(posted) === stream && this.#streams.delete(posted);
    return stream.once("close", forget);
  }
}
