/** Passes HTTP and WebSocket traffic to a port on a sandbox's own loopback. What answers there is not trusted. */

import { type IncomingHttpHeaders, type IncomingMessage, request } from "node:http";
import type { Socket } from "node:net";
import { Duplex, pipeline } from "node:stream";
import { connect as connectTls } from "node:tls";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { hold, PER_STREAM } from "../allowance.ts";
import type { Env, Services } from "../app.ts";
import { ServerError } from "../errors.ts";
import { bearerIn } from "../http/auth.ts";
import { settingsOf } from "./control/settings.ts";
import { enter, type Target } from "./target.ts";

const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect)$/;
const OURS = /^(e2b-.*|x-access-token)$/;
/** What a client sends to the server's own origin is meant for the server. */
const FOR_THE_SERVER = /^(cookie|x-api-key)$/;
/** Each would outlast the response, and reach the server's own name or the names of other sandboxes. */
const LASTING = /^(strict-transport-security|alt-svc|clear-site-data|nel|report-to|reporting-endpoints|x-accel-.*)$/;
/** Under the server's origin a page gets these headers, and any `X-` one that no proxy or browser acts on. */
const HARMLESS =
  /^(content-.*|accept-ranges|etag|last-modified|date|location|retry-after|allow|sec-websocket-.*|mcp-.*|x-.*)$/;

function keep(headers: IncomingHttpHeaders, wanted: (name: string) => boolean): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name) && wanted(name)));
}

function responseHeaders({ headers }: IncomingMessage, { byHost }: Target): IncomingHttpHeaders {
  const kept = keep(headers, (name) => !LASTING.test(name) && (byHost || HARMLESS.test(name)));
  if (byHost) {
    const cookies = kept["set-cookie"]?.map((cookie) => cookie.replace(/;\s*domain\s*=[^;]*/gi, ""));
    return { ...kept, ...(cookies && { "set-cookie": cookies }), "origin-agent-cluster": "?1" };
  }
  const own = { "x-content-type-options": "nosniff", "cache-control": "no-store" };
  return { ...kept, ...own, "content-security-policy": "sandbox; default-src 'none'" };
}

/** A browser can set no header, so under a sandbox's own name it gives the token as a password. */
async function admit(c: Context<Env>, { auth }: Services, { id, byHost }: Target) {
  const { "e2b-traffic-access-token": traffic, "x-access-token": access, authorization = "" } = c.req.header();
  if (traffic === undefined && access !== undefined) return { caller: await auth.byToken(c, id, "access", access) };
  if (traffic !== undefined || !byHost) return { caller: await auth.byToken(c, id, "traffic", traffic) };
  const password = Buffer.from(/^Basic +(\S+)$/i.exec(authorization)?.[1] ?? "", "base64").toString();
  const caller = await auth.byToken(c, id, "traffic", password.slice(password.indexOf(":") + 1)).catch((error) => {
    c.header("WWW-Authenticate", `Basic realm="Any name, and the sandbox's traffic access token"`);
    throw error;
  });
  return { caller, byPassword: true };
}

/** A program may use these for logins of its own, but a client that sets them on every request must not hand it our key. */
async function keyedHeaders(c: Context<Env>, { keys }: Services): Promise<string[]> {
  const secrets = { authorization: bearerIn(c.req.header("authorization")), "x-api-key": c.req.header("x-api-key") };
  const names: string[] = [];
  for (const [name, secret] of Object.entries(secrets)) if (secret && (await keys.find(secret))) names.push(name);
  return names;
}

function dial(box: Sandbox, port: number, isSecure: boolean, signal: AbortSignal): Duplex {
  signal.throwIfAborted();
  const child = box.direct.helper(["connect", `${port}`]);
  child.stderr.resume();
  const link = Duplex.from({ readable: child.stdout, writable: child.stdin }).on("error", () => {});
  signal.addEventListener("abort", () => {
    child.kill("SIGKILL");
    link.destroy();
  });
  // The bytes never leave this machine, and a sandbox has no certificate that anyone could vouch for.
  return isSecure ? connectTls({ socket: link, rejectUnauthorized: false }) : link;
}

export async function serveTraffic(c: Context<Env>, services: Services, target: Target): Promise<Response> {
  const { id, port, byHost } = target;
  const { incoming, outgoing } = c.env;
  const { caller, byPassword } = await admit(c, services, target);
  const { box, hosted } = await enter(services, caller, id);
  const { httpsPorts, maskRequestHost } = settingsOf(hosted);
  const { upgrade, host, "transfer-encoding": framing } = incoming.headers;
  const isUpgrade = upgrade?.toLowerCase() === "websocket";
  const keyed = await keyedHeaders(c, services);
  const isPrivate = (name: string) =>
    keyed.includes(name) || (byHost ? name === "authorization" && byPassword : FOR_THE_SERVER.test(name));
  const headers = {
    ...keep(incoming.headers, (name) => !OURS.test(name) && !isPrivate(name)),
    host: maskRequestHost?.replaceAll(/\$\{PORT\}/g, `${port}`) ?? (byHost ? host : `localhost:${port}`),
    ...(isUpgrade && { connection: "upgrade", upgrade }),
    ...(framing && { "transfer-encoding": "chunked" }),
  };
  hold(caller.memory, PER_STREAM);
  const link = dial(box, port, httpsPorts?.includes(port) ?? false, caller.signal);
  const inner = request({
    method: incoming.method,
    path: incoming.url,
    headers,
    createConnection: () => link as Socket,
  });
  const answered = new Promise<{ answer: IncomingMessage; head?: Buffer }>((resolve, reject) => {
    const silent = () => reject(new ServerError(502, `nothing in the sandbox answers HTTP on port ${port}`));
    inner.on("error", silent).on("close", silent);
    inner.on("response", (answer) => resolve({ answer }));
    if (isUpgrade) inner.on("upgrade", (answer, _socket, head) => resolve({ answer, head }));
  });
  if (isUpgrade) inner.end();
  else incoming.pipe(inner);
  const { answer, head } = await answered;
  const { statusCode = 0 } = answer;
  if (head) {
    const switched = { ...responseHeaders(answer, target), connection: "upgrade", upgrade: "websocket" };
    outgoing.writeHead(101, switched).flushHeaders();
    incoming.socket.write(head);
    pipeline(incoming.socket, link, incoming.socket, () => outgoing.destroy());
  } else {
    if (statusCode < 200 || statusCode > 599) throw new ServerError(502, `port ${port} answered with no valid status`);
    outgoing.writeHead(statusCode, responseHeaders(answer, target)).flushHeaders();
    pipeline(answer, outgoing, () => {});
  }
  return RESPONSE_ALREADY_SENT;
}
