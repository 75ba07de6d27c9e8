import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import type { HttpRequest } from "../../policy/ports.ts";

const MOST_TEXT = 1024 * 1024;

function describeBody(body: Buffer): Record<string, string> {
  if (body.length === 0) return {};
  if (body.length <= MOST_TEXT && isUtf8(body)) return { body: body.toString() };
  const kind = isUtf8(body) ? "too long to show" : "not text";
  return { "body, not shown": `${body.length} bytes, ${kind}; SHA-256 ${hash("sha256", body)}` };
}

/** A request as the person who is asked about it sees it. No credential has been attached to it yet. */
export function showRequest(
  { method, secure, path, search, headers }: HttpRequest,
  body: Buffer,
): Record<string, string> {
  const lines = Object.entries(headers).flatMap(([name, value]) =>
    name === "host" ? [] : [value].flat().map((text) => `${name}: ${text}`),
  );
  return {
    request: `${method} ${secure ? "https" : "http"}://${headers.host}${path}${search}`,
    headers: lines.join("\n"),
    ...describeBody(body),
    ...(headers.upgrade && { note: "It opens a WebSocket. Whatever is then sent on it is not shown or asked about." }),
  };
}
