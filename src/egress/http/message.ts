/** Requests and responses apart from their HTTP version: a client may speak one, and its upstream the other. */
import type { Socket } from "node:net";
import type { Readable, Writable } from "node:stream";
import type { HttpRequest } from "../../policy/ports.ts";

export type Headers = HttpRequest["headers"];

/** Names and values in turn, as they came. */
export type RawHeaders = string[];

export interface ResponseHead {
  status: number;
  statusText?: string;
  headers: RawHeaders;
}

export interface UpstreamResponse extends ResponseHead {
  /** A buffer where it came with the head, as most do. */
  body: Buffer | Readable;
  /** Once a streamed body has ended. Undefined if it was cut short. */
  trailers?(): RawHeaders | undefined;
  /** Set where the server has switched protocols. */
  socket?: Socket;
}

/** A client's request, and the way to answer it. */
export interface Exchange {
  version: "1.0" | "1.1" | "2";
  method: string;
  /** The request target, as it came. */
  url: string;
  /** HTTP/2's `:authority`. */
  authority?: string;
  headers: RawHeaders;
  hasBody: boolean;
  body: Readable;
  /** Whether a body that has ended is all that the client meant to send. */
  bodyIsWhole(): boolean;
  /** Tells a client that waits for leave to send its body. */
  proceed(): void;
  respond(head: ResponseHead, body: Buffer): void;
  /** Gives where the body goes, which `end` ends. With `flush`, the head does not wait for the first bytes. */
  stream(head: ResponseHead, flush: boolean): Writable;
  end(trailers: RawHeaders): void;
  /** Cuts the response in such a way that the client knows. */
  abort(): void;
  /** Calls back once the response is over or the client has gone. */
  onClose(listener: () => void): void;
  /** Set where the client asks for a WebSocket. Sends the head, and gives up the connection. */
  upgrade?(headers: RawHeaders): Socket;
}

/** They describe one connection, and so end at the gateway. */
export const HOP_BY_HOP = new Set([
  "connection",
  "http2-settings",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

/** Under lower-case names, a repeated header as an array. */
export function groupHeaders(raw: RawHeaders): Headers {
  const headers: Headers = {};
  for (let at = 0; at < raw.length; at += 2) {
    const name = (raw[at] as string).toLowerCase();
    const value = raw[at + 1] as string;
    if (name === "__proto__" || name.startsWith(":")) continue;
    headers[name] = Object.hasOwn(headers, name) ? [headers[name] as string | string[], value].flat() : value;
  }
  return headers;
}

/** HTTP/2 libraries refuse a repeat of most headers, and a list means the same for all but cookies. */
export function joinRepeats(headers: Headers): Headers {
  const joined = Object.entries(headers).map(([name, value]) => {
    if (typeof value === "string" || name === "set-cookie") return [name, value];
    return [name, value.join(name === "cookie" ? "; " : ", ")];
  });
  return Object.fromEntries(joined);
}

export function withoutHeaders(raw: RawHeaders, unwanted: (name: string, value: string) => boolean): RawHeaders {
  const kept: RawHeaders = [];
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at] as string;
    const value = raw[at + 1] as string;
    if (!unwanted(name.toLowerCase(), value)) kept.push(name, value);
  }
  return kept;
}

/** The lower-case items of a header that holds a list. */
export function itemsOf(value: string | string[] | undefined): string[] {
  if (value === undefined) return [];
  return String(value)
    .split(",")
    .map((item) => item.trim().toLowerCase())
    .filter(Boolean);
}

export function isGrpc(headers: Headers): boolean {
  return /^application\/grpc(?:[+;]|$)/.test(String(headers["content-type"]));
}
