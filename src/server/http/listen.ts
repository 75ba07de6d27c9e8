/** Where the server listens, and under which names it answers. */
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type RequestListener, type Server } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { type AddressInfo, isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { hostMatches, isLocalhost } from "../../policy/egress/host.ts";
import { expandPath } from "../../policy/layer.ts";
import type { Config } from "../config.ts";
import { routeUpgrades } from "./upgrades.ts";

const MOST_PIPELINED = 32;

const isLoopback = (address: string) => ipaddr.process(address).range() === "loopback";

/** A page whose name was rebound to this machine still sends that name. A certificate is proof against that. */
export function answersTo({ host, names, tls, behindProxy }: Config["listen"], header = ""): boolean {
  if (names.length === 0 && (tls || behindProxy)) return true;
  const name = /^(?:\[([^\]]+)\]|([^:]+))(?::\d+)?$/.exec(header.toLowerCase())?.slice(1).join("") ?? "";
  return isIP(name) !== 0 || isLocalhost(name) || [host, ...names].some((own) => hostMatches(own.toLowerCase(), name));
}

/** The address to bind, once it is known that keys will not cross a network in the clear. */
export async function addressFor({ host, tls, behindProxy }: Config["listen"]): Promise<string> {
  const { address } = await lookup(host).catch((cause) => {
    throw new CofferdamError("policy", `cannot listen on ${host}: it does not resolve`, { cause });
  });
  if (tls || behindProxy || isLoopback(address)) return address;
  throw new CofferdamError("policy", `on ${host}, keys would cross the network in the clear`, {
    fix: [
      "Give a certificate: --tls-cert FILE --tls-key FILE",
      "Or, if only a proxy that ends TLS can reach this port: --behind-proxy",
    ],
  });
}

/**
 * A request that was sent behind another waits for its turn. Node never closes a response that has not had one, so what
 * its request had been granted would be held for good if the client left.
 */
function inTurn(handle: RequestListener): RequestListener {
  const waiting = new WeakMap<object, number>();
  return (request, response) => {
    if (response.socket) return handle(request, response);
    const { socket } = request;
    const count = (change: number) => waiting.set(socket, (waiting.get(socket) ?? 0) + change).get(socket) ?? 0;
    if (count(1) > MOST_PIPELINED) return void socket.destroy();
    response.once("socket", () => {
      count(-1);
      handle(request, response);
    });
  };
}

export function createListener({ listen, capacity, base }: Config, listener: RequestListener): Server {
  const handle = inTurn(listener);
  const { tls, patience } = listen;
  // Uploads and streams may take any time, so bodies are timed where they are read.
  const options = { requestTimeout: 0, connectionsCheckingInterval: Math.min(1000, patience), keepAlive: true };
  let server: Server;
  try {
    const [cert, key] = tls ? [tls.cert, tls.key].map((path) => readFileSync(expandPath(path, base))) : [];
    const secure = { cert, key, handshakeTimeout: patience };
    server = tls ? createSecureServer({ ...options, ...secure }, handle) : createServer(options, handle);
  } catch (cause) {
    const fix = "Give a PEM certificate and its unencrypted key.";
    throw new CofferdamError("policy", `cannot set up TLS: ${messageOf(cause)}`, { fix, cause });
  }
  routeUpgrades(server, handle);
  // Clients drop an idle connection sooner, and so never send on one that is being closed.
  return Object.assign(server, {
    headersTimeout: patience,
    keepAliveTimeout: 65_000,
    maxConnections: capacity.connections,
  });
}

/** Gives `HOST:PORT`. */
export async function bind(server: Server, host: string, port: number): Promise<string> {
  try {
    await once(server.listen({ host, port, backlog: 4096 }), "listening");
  } catch (cause) {
    const reason = errnoOf(cause) === "EADDRINUSE" ? "the port is in use" : messageOf(cause);
    throw new CofferdamError("run", `cannot listen on ${host}:${port}: ${reason}`, { fix: "Choose another.", cause });
  }
  return `${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}
