/** The HTTP/1 side that faces the workload. */
import { createServer, IncomingMessage, ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import type { Writable } from "node:stream";
import { errnoOf } from "../../errors.ts";
import { type Connection, ignore } from "../context.ts";
import { refuseConnection } from "../report.ts";
import type { Inspector } from "./inspector.ts";
import type { Exchange, RawHeaders, ResponseHead } from "./message.ts";

const OFFERS_UPGRADE = Symbol("offers an upgrade");

/**
 * Node stops parsing at any offer of an upgrade. Only a WebSocket is taken up: a request that offers anything else,
 * as Java's offer HTTP/2, stays an ordinary request, and its connection stays inspected.
 */
class Request extends IncomingMessage {
  declare [OFFERS_UPGRADE]: boolean;

  set upgrade(offered: boolean) {
    this[OFFERS_UPGRADE] = offered;
  }

  get upgrade(): boolean {
    if (!this[OFFERS_UPGRADE]) return false;
    return this.method === "CONNECT" || (this.method === "GET" && this.headers.upgrade?.toLowerCase() === "websocket");
  }
}

class Http1Exchange implements Exchange {
  readonly version: "1.0" | "1.1";
  readonly method: string;
  readonly url: string;
  readonly headers: RawHeaders;
  readonly hasBody: boolean;
  readonly body: IncomingMessage;
  upgrade: Exchange["upgrade"];
  readonly #response: ServerResponse;

  constructor(request: IncomingMessage, response: ServerResponse) {
    const { "transfer-encoding": coding, "content-length": length } = request.headers;
    this.version = request.httpVersion === "1.1" ? "1.1" : "1.0";
    this.method = request.method ?? "";
    this.url = request.url ?? "";
    this.headers = request.rawHeaders;
    this.hasBody = coding !== undefined || Number(length) > 0;
    this.body = request;
    this.#response = response.on("error", ignore);
  }

  bodyIsWhole(): boolean {
    return this.body.complete;
  }

  proceed(): void {
    if (this.version === "1.1" && this.body.headers.expect) this.#response.writeContinue();
  }

  respond(head: ResponseHead, body: Buffer): void {
    // As text, it goes out in one write with the head.
    this.stream(head, false).end(body.toString("latin1"), "latin1");
  }

  stream({ status, statusText, headers }: ResponseHead, flush: boolean): Writable {
    this.#response.sendDate = false;
    this.#response.writeHead(status, statusText, withLengthLast(headers));
    // `flushHeaders` would write bytes past ASCII as UTF-8.
    if (flush) this.#response.write("", "latin1");
    return this.#response;
  }

  end(trailers: RawHeaders): void {
    const pairs = trailers.flatMap((name, at): [string, string][] => (at % 2 ? [] : [[name, trailers[at + 1] ?? ""]]));
    if (pairs.length > 0) this.#response.addTrailers(pairs);
    this.#response.end();
  }

  abort(): void {
    this.body.socket.destroy();
  }

  onClose(listener: () => void): void {
    // A pipelined response that never got its turn is not closed with its connection.
    const { socket } = this.body;
    if (this.#response.socket) return void this.#response.once("close", listener);
    const closed = () => {
      socket.off("close", closed);
      this.#response.off("close", closed);
      listener();
    };
    socket.setMaxListeners(0).once("close", closed);
    this.#response.once("close", closed);
  }
}

interface State {
  connection: Connection;
  /** Requests that have not had their answer. */
  queued: number;
}

/** Gives the function that serves a connection. `notHttp` is for one that only began like HTTP. */
export function serveHttp1(inspector: Inspector, notHttp: (socket: Socket, connection: Connection) => void) {
  const { context } = inspector;
  const { caps } = context;
  const states = new WeakMap<object, State>();
  const stateOf = (socket: object) => states.get(socket) as State;
  const server = createServer({
    IncomingMessage: Request,
    insecureHTTPParser: false,
    maxHeaderSize: caps.headerBytes,
    requireHostHeader: false,
    keepAliveTimeout: caps.unusedTime,
  });
  // Node would drop the headers past its own count unseen. They are counted, and the request refused, instead.
  server.maxHeadersCount = 0;
  server.timeout = caps.idleTime;
  const serve = (request: IncomingMessage, response: ServerResponse) => {
    const { socket } = request;
    const state = stateOf(socket);
    if (socket.destroyed) return;
    // One read can hold thousands of requests, and other runs would wait while they were judged.
    state.queued = response.socket ? 1 : state.queued + 1;
    if (state.queued <= caps.requestsPerConnection) {
      if (!response.socket) response.once("socket", () => state.queued--);
      return inspector.serve(new Http1Exchange(request, response), state.connection);
    }
    refuseConnection(context, state.connection, {
      reason: `it has over ${caps.requestsPerConnection} requests pipelined`,
    });
    socket.destroy();
  };
  server.on("request", serve).on("checkContinue", serve);

  // Node has let go of the connection by now, so it ends with this response unless it becomes a WebSocket.
  const serveLast = (request: IncomingMessage, socket: Socket, head: Buffer) => {
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    try {
      response.assignSocket(socket);
    } catch {
      // It was sent before an earlier request had its answer.
      return void socket.destroy();
    }
    const drained = () => response.emit("drain");
    const expired = () => socket.destroy();
    socket.on("drain", drained).on("timeout", expired).on("end", expired);
    response.once("finish", () => socket.destroySoon());
    if (head.length > 0) socket.unshift(head);
    const exchange = new Http1Exchange(request, response);
    exchange.upgrade = (headers) => {
      response.detachSocket(socket);
      socket.off("drain", drained).off("timeout", expired).off("end", expired);
      socket.once("close", () => response.emit("close"));
      socket.write(headText(101, ["Connection", "Upgrade", "Upgrade", "websocket", ...headers]), "latin1");
      return socket;
    };
    inspector.serve(exchange, stateOf(socket).connection);
  };
  server.on("upgrade", serveLast).on("connect", serveLast);

  server.on("clientError", (error, duplex) => {
    const socket = duplex as Socket & { _httpMessage?: ServerResponse };
    const code = errnoOf(error);
    if (socket.writableEnded) return;
    if (!code?.startsWith("HPE_") || code === "HPE_INVALID_EOF_STATE") return void socket.destroy();
    const connection = stateOf(socket).connection;
    if (code === "HPE_INVALID_CONSTANT" && !connection.logged) return notHttp(socket, connection);
    const grounds =
      code === "HPE_HEADER_OVERFLOW"
        ? { reason: `its headers are over ${caps.headerBytes} bytes`, status: 431 }
        : { reason: `it is malformed or its framing is ambiguous (${code})`, status: 400 };
    const { status, body } = refuseConnection(context, connection, grounds);
    if (socket._httpMessage?.headersSent) return void socket.destroy();
    const text = `${JSON.stringify(body)}\n`;
    const headers = ["Content-Type", "application/json", "Content-Length", `${Buffer.byteLength(text)}`];
    socket.end(headText(status, [...headers, "Connection", "close"]) + text, () => socket.destroy());
  });

  return (socket: Socket, connection: Connection): void => {
    states.set(socket, { connection, queued: 0 });
    server.emit("connection", socket);
    socket.resume();
  };
}

function headText(status: number, headers: RawHeaders): string {
  const lines = headers.map((text, at) => (at % 2 ? `${text}\r\n` : `${text}: `));
  return `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join("")}\r\n`;
}

/** Node recodes a `Content-Disposition` that follows a `Content-Length`, and then refuses a name past ASCII. */
function withLengthLast(headers: RawHeaders): RawHeaders {
  const at = headers.findIndex((text, index) => index % 2 === 0 && text.toLowerCase() === "content-length");
  return at < 0 || at === headers.length - 2 ? headers : [...headers.toSpliced(at, 2), ...headers.slice(at, at + 2)];
}
