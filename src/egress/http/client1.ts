/** HTTP/1.1 toward upstreams, over connections that are kept for one run. */
import type { Socket } from "node:net";
import { Readable, Writable } from "node:stream";
import type { Caps } from "../caps.ts";
import { ignore } from "../context.ts";
import { authorityOf, type Dialer } from "../dial.ts";
import type { Route } from "../routes.ts";
import type { Call, Outgoing } from "./call.ts";
import type { Headers, UpstreamResponse } from "./message.ts";
import { type Holder, type Link, Pool } from "./pool.ts";
import { ResponseParser } from "./response-parser.ts";

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const NOT_FIELD_TEXT = /[^\t -~\x80-\xff]/;
const EXPECTS_LENGTH = ["POST", "PUT", "PATCH"];

/** Whether a route's plain requests, with the proxy's login, are read by the proxy. Many refuse a tunnel to port 80. */
export function isForwarded({ scheme, proxy, addresses }: Route): boolean {
  return scheme === "http" && proxy !== undefined && addresses.length === 0;
}

/** Values come from HTTP/2 clients and from credentials too, and a line break in one would start another header. */
function fieldLines(headers: Headers): string {
  let lines = "";
  for (const name in headers) {
    const values = headers[name] as string | string[];
    for (const value of typeof values === "string" ? [values] : values) {
      if (!TOKEN.test(name) || NOT_FIELD_TEXT.test(value)) throw new Error("a header holds what HTTP cannot carry");
      lines += `${name}: ${value}\r\n`;
    }
  }
  return lines;
}

function framingLine({ method, headers, hasBody }: Outgoing): string {
  if (headers.upgrade) return "connection: Upgrade\r\n";
  if (headers["content-length"] !== undefined) return "";
  if (hasBody) return "transfer-encoding: chunked\r\n";
  return EXPECTS_LENGTH.includes(method) ? "content-length: 0\r\n" : "";
}

export class Http1Client {
  readonly #pool = new Pool();
  readonly #dialer: Dialer;
  readonly #caps: Caps;

  constructor(dialer: Dialer, caps: Caps) {
    this.#dialer = dialer;
    this.#caps = caps;
  }

  /** Takes a connection that is open already. */
  adopt(route: Route, socket: Socket): void {
    const link = this.#pool.adopt(socket, route.key);
    this.#pool.keep(link, Infinity);
  }

  async send(route: Route, outgoing: Outgoing): Promise<Call> {
    const { method, target, headers } = outgoing;
    if (/[^!-~\x80-\xff]/.test(target)) throw new Error("its target holds what HTTP cannot carry");
    const proxy = isForwarded(route) && !headers.upgrade ? route.proxy : undefined;
    const start = `${method} ${proxy ? `http://${authorityOf(route)}` : ""}${target} HTTP/1.1\r\n`;
    const head = `${start}${fieldLines(proxy ? { ...headers, ...proxy.headers } : headers)}${framingLine(outgoing)}\r\n`;
    const key = proxy ? `${route.key} forwarded` : route.key;
    const link =
      this.#pool.take(key) ??
      this.#pool.adopt(
        await (proxy ? this.#dialer.connectProxy(proxy) : this.#dialer.connectHttp(route, ["http/1.1"])),
        key,
      );
    const call = new Http1Call(this.#pool, link, outgoing, this.#caps.headerBytes);
    link.socket.write(head, "latin1");
    return call;
  }
}

class Http1Call implements Call, Holder {
  readonly body: Writable | undefined;
  readonly response: Promise<UpstreamResponse>;
  readonly #pool: Pool;
  readonly #parser: ResponseParser;
  #link: Link | undefined;
  #resolve: (response: UpstreamResponse) => void = ignore;
  #reject: (error: Error) => void = ignore;
  #stream: Readable | undefined;
  #sent: boolean;
  #unanswered: boolean;

  constructor(pool: Pool, link: Link, { method, headers, hasBody }: Outgoing, maxHead: number) {
    this.#pool = pool;
    this.#link = link;
    this.#parser = new ResponseParser(method, maxHead);
    this.#unanswered = link.usableUntil > 0;
    this.response = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    const length = headers["content-length"];
    this.#sent = !hasBody;
    this.body = hasBody ? this.#bodyWriter(length === undefined ? undefined : Number(length)) : undefined;
    link.holder = this;
  }

  metStaleConnection(): boolean {
    return this.#unanswered;
  }

  cancel(): void {
    if (this.#link) this.ended(new Error("the request was given up"));
  }

  received(bytes: Buffer): void {
    const parser = this.#parser;
    this.#unanswered = false;
    let rest: Buffer | undefined;
    try {
      const used = parser.feed(bytes);
      if (used < bytes.length) rest = bytes.subarray(used);
    } catch (error) {
      this.ended(error as Error);
      return;
    }
    if (rest) parser.keptFor = 0;
    if (parser.done && parser.status === 101) this.#switchProtocols(rest);
    else if (parser.hasHead) this.#deliver();
  }

  ended(error?: Error): void {
    if (!error && !this.#parser.done) {
      this.#parser.finish();
      if (this.#parser.done) this.#deliver();
    }
    const link = this.#link;
    this.#link = undefined;
    if (link) link.holder = undefined;
    link?.socket.destroy();
    if (this.#parser.done) return;
    this.#reject(error ?? new Error("the server closed the connection"));
    // What did arrive is still read, and the missing trailers then show the cut.
    this.#stream?.push(null);
  }

  #deliver(): void {
    const parser = this.#parser;
    const { status, statusText, headers, done } = parser;
    const bytes = parser.takeBody();
    if (!this.#stream && done && parser.trailers.length === 0) {
      this.#resolve({ status, statusText, headers, body: bytes });
    } else {
      if (!this.#stream) {
        this.#stream = new Readable({ read: () => this.#link?.socket.resume() });
        const trailers = () => (parser.done ? parser.trailers : undefined);
        this.#resolve({ status, statusText, headers, body: this.#stream, trailers });
      }
      if (bytes.length > 0 && !this.#stream.push(bytes)) this.#link?.socket.pause();
      if (done) this.#stream.push(null);
    }
    if (!done || !this.#link) return;
    // A server that answers before it has the whole request might take the rest for another.
    this.#pool.keep(this.#link, this.#sent ? parser.keptFor : 0);
    this.#link = undefined;
  }

  #switchProtocols(rest: Buffer | undefined): void {
    const socket = this.#link?.release();
    this.#link = undefined;
    if (rest) socket?.unshift(rest);
    this.#resolve({ status: 101, headers: this.#parser.headers, body: Buffer.alloc(0), socket });
  }

  /** Sends exactly `length` bytes, or else chunks. Once the connection has gone, it drops what it is given. */
  #bodyWriter(length: number | undefined): Writable {
    let left = length ?? Infinity;
    const wrongLength = () => new Error("its body is not as long as it says");
    return new Writable({
      write: (chunk: Buffer, _encoding, done) => {
        const socket = this.#link?.socket;
        left -= chunk.length;
        if (left < 0) return done(wrongLength());
        if (!socket || chunk.length === 0) return done();
        this.#sent = left === 0;
        if (length !== undefined) return void socket.write(chunk, () => done());
        socket.cork();
        socket.write(`${chunk.length.toString(16)}\r\n`);
        socket.write(chunk);
        socket.write("\r\n", () => done());
        socket.uncork();
      },
      final: (done) => {
        if (length !== undefined && left > 0) return done(wrongLength());
        if (length === undefined) this.#link?.socket.write("0\r\n\r\n");
        this.#sent = true;
        done();
      },
    }).on("error", (error) => this.#link && this.ended(error));
  }
}
