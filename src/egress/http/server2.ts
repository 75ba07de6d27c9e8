/** The HTTP/2 side that faces the workload, with TLS or without. */
import { constants, type IncomingHttpHeaders, performServerHandshake, type ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import { Writable } from "node:stream";
import { type Connection, ignore } from "../context.ts";
import { refuseConnection } from "../report.ts";
import type { Inspector } from "./inspector.ts";
import { type Exchange, groupHeaders, isGrpc, joinRepeats, type RawHeaders, type ResponseHead } from "./message.ts";

const STREAM_WINDOW = 256 * 1024;
const SESSION_WINDOW = 4 * 1024 * 1024;

class Http2Exchange implements Exchange {
  readonly version = "2";
  readonly method: string;
  readonly url: string;
  readonly authority: string | undefined;
  readonly headers: RawHeaders;
  readonly hasBody: boolean;
  readonly body: ServerHttp2Stream;
  readonly #expects: boolean;
  #sized: Writable | undefined;

  constructor(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, raw: RawHeaders) {
    this.method = headers[":method"] ?? "";
    this.url = headers[":path"] ?? "";
    this.authority = headers[":authority"];
    this.headers = raw;
    this.hasBody = !stream.endAfterHeaders && headers["content-length"] !== "0";
    this.body = stream;
    this.#expects = headers.expect !== undefined;
  }

  bodyIsWhole(): boolean {
    return !this.body.aborted && !this.body.rstCode;
  }

  proceed(): void {
    if (this.#expects) this.body.additionalHeaders({ ":status": 100 });
  }

  respond({ status, headers }: ResponseHead, body: Buffer): void {
    this.body.respond({ ...joinRepeats(groupHeaders(headers)), ":status": status }, { endStream: body.length === 0 });
    if (body.length > 0) this.body.end(body);
  }

  stream({ status, headers }: ResponseHead): Writable {
    const fields = joinRepeats(groupHeaders(headers));
    let left = Number(fields["content-length"]);
    const sized = left > 0 && !isGrpc(fields);
    this.body.respond({ ...fields, ":status": status }, { waitForTrailers: !sized });
    if (!sized) return this.body;
    // curl resets a stream that does not end with its last byte, and a thousand resets end the whole session.
    this.#sized = new Writable({
      final: (done) => this.body.end(done),
      write: (chunk: Buffer, _encoding, done) => {
        left -= chunk.length;
        if (left > 0) this.body.write(chunk, () => done());
        else this.body.end(chunk, () => done());
      },
    }).on("error", ignore);
    return this.#sized;
  }

  end(trailers: RawHeaders): void {
    this.body.once("wantTrailers", () => {
      try {
        this.body.sendTrailers(joinRepeats(groupHeaders(trailers)));
      } catch {
        this.abort();
      }
    });
    (this.#sized ?? this.body).end();
  }

  abort(): void {
    this.body.destroy(new Error("the response was cut"));
  }

  onClose(listener: () => void): void {
    this.body.once("close", listener);
  }
}

export function serveHttp2(inspector: Inspector, socket: Socket, connection: Connection): void {
  const { context } = inspector;
  const { caps } = context;
  socket.allowHalfOpen = false;
  // Node holds back a session on TLS until an event that only its own listening server sends.
  Object.assign(socket, { secureConnecting: false });
  const session = performServerHandshake(socket, {
    // Room for a request to be refused with its reason, before the protocol does so without one.
    maxHeaderListPairs: caps.headerCount * 2,
    maxSessionMemory: 32,
    settings: {
      maxConcurrentStreams: caps.requestsPerConnection,
      maxHeaderListSize: caps.headerBytes,
      initialWindowSize: STREAM_WINDOW,
    },
  });
  let open = 0;
  session.setLocalWindowSize(SESSION_WINDOW);
  session.on("error", (error: Error & { code?: string }) => {
    if (error.code !== "ERR_HTTP2_ERROR") return;
    refuseConnection(context, connection, { reason: `it is malformed HTTP/2 (${error.message})` });
  });
  session.once("close", () => {
    socket.destroy();
    // Node leaves a closed session's timer running, which through these would keep the run and its keys in memory.
    session.removeAllListeners().on("error", ignore);
  });
  session.on("timeout", () => session.destroy(undefined, constants.NGHTTP2_NO_ERROR)).setTimeout(caps.unusedTime);
  session.on("stream", (stream, headers, _flags, raw?: RawHeaders) => {
    if (open++ === 0) session.setTimeout(caps.idleTime);
    stream.on("error", ignore).once("close", () => {
      if (--open === 0 && !session.destroyed) session.setTimeout(caps.unusedTime);
    });
    inspector.serve(new Http2Exchange(stream, headers, raw ?? []), connection);
  });
}
