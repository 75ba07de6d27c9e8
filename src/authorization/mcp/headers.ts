/** A request's headers must not make a server, or what stands before it, read its body otherwise than the gate. */
import type { HttpRequest } from "../../policy/ports.ts";
import { mirroredArguments } from "./arguments.ts";
import type { Catalog } from "./catalog.ts";
import { quoted } from "./json.ts";
import type { Message } from "./message.ts";

type Headers = HttpRequest["headers"];

export function problemWithEncoding({ "content-type": type, "content-encoding": coding }: Headers): string | undefined {
  if (coding !== undefined && coding !== "identity") return "its body is compressed. Send it as it is";
  const isJson = typeof type === "string" && /^application\/json\s*(?:;\s*charset=("?)utf-8\1\s*)?$/i.test(type);
  return isJson ? undefined : "its Content-Type is not application/json in UTF-8";
}

function mirrors(header: string | string[], value: unknown): boolean {
  if (typeof header !== "string" || !["string", "number", "boolean"].includes(typeof value)) return false;
  const encoded = `=?base64?${Buffer.from(String(value)).toString("base64")}?=`;
  return header === encoded || (header === String(value) && !header.startsWith("=?base64?"));
}

/** From revision 2026-07-28 on, headers repeat parts of the body, and a server may be routed by them. */
export function problemWithMirrors(
  headers: Headers,
  { method, params }: Message,
  catalog: Catalog,
): string | undefined {
  const schema = method === "tools/call" && catalog.definitionOf(String(params.name))?.inputSchema;
  const isNamedByUri = method?.startsWith("resources/") || params.name === undefined;
  const values = new Map<string, unknown>([
    ["mcp-method", method],
    ["mcp-name", isNamedByUri ? (params.uri ?? params.taskId) : params.name],
    ...mirroredArguments(params.arguments, schema),
  ]);
  for (const [given, header] of Object.entries(headers)) {
    // CGI and its heirs read an underscore as a dash.
    if (!/^mcp[-_](?:method$|name$|param[-_])/.test(given) || mirrors(header, values.get(given))) continue;
    return `its header ${quoted(given)} is not what its body and the listed tools say`;
  }
  return undefined;
}
