/** Streamable HTTP on loopback, with one sandbox for each session. */
import { hash, randomUUID, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import {
  createMcpHandler,
  isLegacyRequest,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { CofferdamError, messageOf } from "../errors.ts";
import { Pool, type PoolOptions } from "./pool.ts";
import { createServer, LARGEST_MESSAGE } from "./server.ts";

const BOUNDED = { maxRequestBodySize: LARGEST_MESSAGE };
const MOST_CONNECTIONS = 512;

const refusal = (status: number, message: string, headers?: Record<string, string>) =>
  Response.json({ jsonrpc: "2.0", id: null, error: { code: -32000, message } }, { status, headers });
const digest = (text: string) => hash("sha256", text, "buffer");

/** `Host` stops a name that was rebound to loopback. We serve no page, so an `Origin` is always another's. */
function guard({ headers }: Request, token: string): Response | undefined {
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/i.test(headers.get("host") ?? "")) {
    return refusal(403, "This server answers only as 127.0.0.1 or localhost.");
  }
  if (headers.has("origin")) return refusal(403, "This server answers no web page.");
  const given = /^bearer +(.*)$/i.exec(headers.get("authorization") ?? "")?.[1] ?? "";
  if (timingSafeEqual(digest(given), digest(token))) return undefined;
  return refusal(401, "Send the server's token, as Authorization: Bearer TOKEN", { "www-authenticate": "Bearer" });
}

async function openSession(pool: Pool, request: Request): Promise<Response> {
  const id = randomUUID();
  const transport = new WebStandardStreamableHTTPServerTransport({
    ...BOUNDED,
    sessionIdGenerator: () => id,
    onsessionclosed: () => pool.remove(`id ${id}`),
  });
  const { connected } = pool.add(`id ${id}`, (session) => ({
    connected: createServer(session).connect(transport),
    fetch: (next) => transport.handleRequest(next),
    close: () => transport.close(),
  }));
  await connected;
  const response = await transport.handleRequest(request);
  if (transport.sessionId === undefined) await pool.remove(`id ${id}`);
  return response;
}

async function route(pool: Pool, request: Request): Promise<Response> {
  const { pathname } = new URL(request.url);
  if (!/^\/mcp(\/[\w-]{1,64})?$/.test(pathname)) return refusal(404, "The server is at /mcp.");
  const id = request.headers.get("mcp-session-id");
  if (id !== null) return pool.find(`id ${id}`)?.fetch(request) ?? refusal(404, "That session has ended.");
  if (await isLegacyRequest(request, undefined, BOUNDED)) return openSession(pool, request);
  // Revision 2026-07-28 has no sessions, so the path stands for one.
  const endpoint =
    pool.find(pathname) ??
    pool.add(pathname, (session) => createMcpHandler(() => createServer(session), { ...BOUNDED, legacy: "reject" }));
  return endpoint.fetch(request);
}

export async function serveOnHttp({ port, token, ...options }: PoolOptions & { port: number; token: string }) {
  const pool = new Pool(options);
  const answer = (request: Request) => guard(request, token) ?? route(pool, request);
  const server = createHttpServer(getRequestListener(answer, { overrideGlobalObjects: false }));
  server.maxConnections = MOST_CONNECTIONS;
  await once(server.listen(port, "127.0.0.1"), "listening").catch((cause) => {
    throw new CofferdamError("run", `cannot serve MCP: ${messageOf(cause)}`, { fix: "Give another --port.", cause });
  });
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`,
    close() {
      server.close().closeAllConnections();
      return pool.close();
    },
  };
}
