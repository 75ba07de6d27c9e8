/** HTTP/2 toward upstreams, for clients that speak it: one session for each route. */
import { type ClientHttp2Session, connect, constants } from "node:http2";
import type { TLSSocket } from "node:tls";
import { Recent } from "../../recent.ts";
import type { Caps } from "../caps.ts";
import { ignore } from "../context.ts";
import type { Dialer } from "../dial.ts";
import type { Route } from "../routes.ts";
import type { Call, Outgoing } from "./call.ts";
import type { Http1Client } from "./client1.ts";
import { joinRepeats, type RawHeaders } from "./message.ts";

const STREAM_WINDOW = 1024 * 1024;
const SESSION_WINDOW = 16 * 1024 * 1024;
const KEPT_FOR = 30_000;

/** Without a session, the server chose HTTP/1.1. */
interface Negotiated {
  session?: ClientHttp2Session;
  used?: boolean;
}

export class Http2Client {
  readonly #dialer: Dialer;
  readonly #caps: Caps;
  readonly #fallback: Http1Client;
  readonly #negotiated = new Recent<string, Promise<Negotiated>>(1024);

  constructor(dialer: Dialer, caps: Caps, fallback: Http1Client) {
    this.#dialer = dialer;
    this.#caps = caps;
    this.#fallback = fallback;
  }

  async send(route: Route, outgoing: Outgoing): Promise<Call> {
    const opening = this.#negotiated.get(route.key) ?? this.#open(route);
    const negotiated = await opening;
    const { session, used = false } = negotiated;
    negotiated.used = true;
    if (!session) return this.#fallback.send(route, outgoing);
    if (!used || !(session.closed || session.destroyed)) return callOn(session, route, outgoing, used);
    if (this.#negotiated.get(route.key) === opening) this.#negotiated.delete(route.key);
    return this.send(route, outgoing);
  }

  #open(route: Route): Promise<Negotiated> {
    const opening = this.#dialer.connectHttp(route, ["h2", "http/1.1"]).then((socket): Negotiated => {
      if (route.scheme === "https" && (socket as TLSSocket).alpnProtocol !== "h2") {
        this.#fallback.adopt(route, socket);
        return {};
      }
      const session = connect(`${route.scheme}://upstream.invalid`, {
        createConnection: () => socket,
        maxHeaderListPairs: this.#caps.headerCount * 2,
        maxSessionMemory: 64,
        settings: { enablePush: false, initialWindowSize: STREAM_WINDOW, maxHeaderListSize: this.#caps.headerBytes },
      });
      session.on("error", ignore).once("close", () => socket.destroy());
      session.once("connect", () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW));
      return { session };
    });
    this.#negotiated.set(route.key, opening);
    opening.catch(() => this.#negotiated.delete(route.key));
    return opening;
  }
}

const openStreams = new WeakMap<ClientHttp2Session, number>();

/** A session is closed only while it carries nothing: some servers end their streams when told that it will be. */
function count(session: ClientHttp2Session, change: number): void {
  if (!openStreams.has(session)) session.on("timeout", () => session.close());
  const open = (openStreams.get(session) ?? 0) + change;
  openStreams.set(session, open);
  if (!session.destroyed) session.setTimeout(open > 0 ? 0 : KEPT_FOR);
}

function callOn(session: ClientHttp2Session, route: Route, outgoing: Outgoing, reused: boolean): Call {
  const { host, ...headers } = joinRepeats(outgoing.headers);
  const pseudo = { ":method": outgoing.method, ":scheme": route.scheme, ":authority": host, ":path": outgoing.target };
  const cancelling = new AbortController();
  const stream = session.request(
    { ...pseudo, ...headers },
    { endStream: !outgoing.hasBody, signal: cancelling.signal },
  );
  count(session, 1);
  let rawTrailers: RawHeaders = [];
  stream.once("trailers", (_headers, _flags, raw?: RawHeaders) => {
    rawTrailers = raw ?? [];
  });
  const response: Call["response"] = new Promise((resolve, reject) => {
    stream.once("response", (fields, flags, raw?: RawHeaders) => {
      // Node ends the body of a stream that was reset, or whose connection was lost, as it ends a whole one.
      const trailers = () => (stream.rstCode ? undefined : rawTrailers);
      const head = { status: fields[":status"] ?? 0, headers: raw ?? [] };
      if (flags & constants.NGHTTP2_FLAG_END_STREAM) resolve({ ...head, body: Buffer.alloc(0) });
      else resolve({ ...head, body: stream, trailers });
    });
    stream.on("error", reject).once("close", () => {
      count(session, -1);
      reject(new Error("the server closed the stream"));
    });
  });
  return {
    body: outgoing.hasBody ? stream : undefined,
    response,
    cancel: () => (stream.closed ? stream.destroy() : cancelling.abort()),
    metStaleConnection: () => reused && (session.closed || session.destroyed),
  };
}
