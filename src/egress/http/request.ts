import { canonicalHost } from "../../policy/egress/host.ts";
import { canonicalPath } from "../../policy/egress/path.ts";
import type { HttpRequest } from "../../policy/ports.ts";
import type { Connection } from "../context.ts";
import { Refused } from "../refusal.ts";
import { type Exchange, groupHeaders, type Headers, HOP_BY_HOP, itemsOf } from "./message.ts";

/** Some servers route by these, in place of the host and path that the rules saw. */
const REROUTING = new Set(["x-forwarded-host", "x-original-url", "x-rewrite-url"]);

function malformed(reason: string): Refused {
  return new Refused({ reason, status: 400 });
}

function checkAuthority(authority: string, { destination, secure }: Connection): void {
  const [, name = "", digits] = /^([^:]*)(?::(\d{1,5}))?$/.exec(authority) ?? [];
  const host = canonicalHost(name);
  // Some clients leave out any port, and the upstream is given the right one.
  if (host === destination.host && (digits === undefined || Number(digits) === destination.port)) return;
  const named = host ? `${host}:${digits ?? (secure ? 443 : 80)}` : "no valid host";
  throw new Refused({ reason: `the request names ${named}, which is not the host that it was sent to` });
}

function checkFraming({ version }: Exchange, headers: Headers): void {
  const { "transfer-encoding": coding, "content-length": length } = headers;
  if (
    coding !== undefined &&
    (version !== "1.1" || length !== undefined || String(coding).toLowerCase() !== "chunked")
  ) {
    throw malformed("its framing is ambiguous: Transfer-Encoding may only be chunked, alone");
  }
  if (length !== undefined && !/^\d{1,15}$/.test(String(length))) throw malformed("its Content-Length is no number");
}

/** The one form of a request that rules match and the upstream receives. Throws `Refused` where it has none. */
export function canonicalRequest(exchange: Exchange, connection: Connection, maxHeaders: number): HttpRequest {
  const { method, hasBody } = exchange;
  const { destination, secure } = connection;
  if (method === "CONNECT") {
    throw new Refused({ reason: "CONNECT would open a tunnel", fix: "Connect directly: no proxy is needed" });
  }
  // Libraries and servers fold a method's case, which would take `delete` past a rule on DELETE.
  if (!/^[A-Z][A-Z_-]{0,19}$/.test(method)) throw malformed("its method is not in upper case");
  if (exchange.headers.length > maxHeaders * 2) {
    throw new Refused({ reason: `it has over ${maxHeaders} headers`, status: 431 });
  }
  const given = groupHeaders(exchange.headers);
  checkFraming(exchange, given);
  if (Array.isArray(given.host)) throw malformed("it has several Host headers");

  const [, absolute, rawPath, search = ""] = /^(?:https?:\/\/([^/?#]*))?([^?]*)(\?.*)?$/is.exec(exchange.url) ?? [];
  for (const authority of [given.host, exchange.authority, absolute]) {
    if (authority !== undefined) checkAuthority(authority, connection);
  }
  const path = canonicalPath(rawPath || "/");
  if (!path || /[^!-~\x80-\xff]|#/.test(search)) throw malformed("its target is no valid path");

  const headers: Headers = { host: destination.port === (secure ? 443 : 80) ? destination.host : connection.target };
  const named = itemsOf(given.connection);
  for (const name in given) {
    const value = given[name] as string | string[];
    if (HOP_BY_HOP.has(name) || REROUTING.has(name) || name === "host" || name === "expect") continue;
    if (named.includes(name) && name !== "content-length") continue;
    headers[name] = name === "cookie" && Array.isArray(value) ? value.join("; ") : value;
  }
  // gRPC servers insist on it.
  if (exchange.version === "2" && given.te === "trailers") headers.te = "trailers";
  if (exchange.upgrade) {
    if (hasBody) throw malformed("it opens a WebSocket and has a body");
    if (typeof headers["sec-websocket-key"] !== "string") throw malformed("it opens a WebSocket without one key");
    headers.upgrade = "websocket";
  }
  return { host: destination.host, port: destination.port, secure, method, path, search, headers, hasBody };
}
