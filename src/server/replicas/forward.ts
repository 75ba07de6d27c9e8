/** Passes a client's request, as it came, to the replica that has its sandbox. That one checks its key. */
import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { pipeline } from "node:stream";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import type { Env } from "../http/auth.ts";
import { type Hop, type Peer, Silent } from "./hop.ts";

const OF_ONE_CONNECTION = /^(connection|keep-alive|transfer-encoding|upgrade|expect)$/;
const SWITCH = { connection: "upgrade", upgrade: "websocket" };

const passed = ({ headers }: IncomingMessage): IncomingHttpHeaders =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => !OF_ONE_CONNECTION.test(name)));

/** It is never sent twice, since the other replica may have acted on it. */
export async function forward(c: Context<Env>, hop: Hop, peer: Peer): Promise<Response> {
  const { incoming, outgoing } = c.env;
  const { body } = c.var;
  if (!body && incoming.readableDidRead) throw new Error("the request's body was read before its sandbox was found");
  const isUpgrade = incoming.method === "GET" && incoming.headers.upgrade?.toLowerCase() === SWITCH.upgrade;
  const framing = incoming.headers["transfer-encoding"] && { "transfer-encoding": "chunked" };
  const headers = { ...passed(incoming), ...framing, ...(isUpgrade && SWITCH) };
  const onward = hop.request(peer, "forward", { method: incoming.method, path: incoming.url, headers });
  const answered = new Promise<{ answer: IncomingMessage; link?: Socket }>((resolve, reject) => {
    onward.on("error", (cause) => reject(new Silent(peer, cause)));
    onward.on("response", (answer) => resolve({ answer }));
    onward.on("upgrade", (answer, link, head) => {
      link.unshift(head);
      resolve({ answer, link });
    });
  });
  // After a whole exchange this does nothing, and the connection is used again.
  if (outgoing.closed) onward.destroy();
  else outgoing.once("close", () => onward.destroy());
  if (body || isUpgrade) onward.end(body);
  else incoming.pipe(onward).flushHeaders();
  const { answer, link } = await answered;
  if (link) {
    hop.watch(peer, link);
    outgoing.writeHead(101, { ...passed(answer), ...SWITCH }).flushHeaders();
    pipeline(incoming.socket, link, incoming.socket, () => outgoing.destroy());
  } else {
    const closes = answer.headers.connection === "close" && { connection: "close" };
    outgoing.writeHead(answer.statusCode ?? 502, { ...passed(answer), ...closes });
    // A stream's headers cannot wait for its first piece.
    if (!answer.headers["content-length"]) outgoing.flushHeaders();
    pipeline(answer, outgoing, () => {});
  }
  return RESPONSE_ALREADY_SENT;
}
