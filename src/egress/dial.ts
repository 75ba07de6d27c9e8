import { request } from "node:http";
import { connect, isIP, isIPv6, type OnReadOpts, type Socket } from "node:net";
import { connect as connectTls, type SecureContext, type TLSSocket } from "node:tls";
import { errnoOf, messageOf } from "../errors.ts";
import type { Destination } from "../policy/ports.ts";
import { trustStore } from "../trust-store.ts";
import { type Context, Sockets } from "./context.ts";
import type { CompanyProxy } from "./proxy.ts";
import { Refused } from "./refusal.ts";
import { LET_PROXY_RESOLVE, type Route } from "./routes.ts";

export function authorityOf({ host, port }: Destination): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

/** Opens a run's upstream connections. */
export class Dialer {
  readonly #context: Context;
  readonly #sockets = new Sockets<Socket>();
  readonly #secured = new Sockets();
  readonly #outer = new WeakMap<Socket, Socket>();
  readonly #trust = new Map<string, SecureContext>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** A byte stream to the route's server. `onread` is for a route without a proxy. */
  async connect(route: Route, onread?: OnReadOpts): Promise<Socket> {
    const { proxy, port } = route;
    const candidates = route.addresses.length > 0 ? spread(route.addresses) : [route.host];
    const patience = this.#context.caps.connectTime / candidates.length;
    let failure: unknown;
    for (const host of candidates) {
      try {
        return await (proxy ? this.#tunnel(proxy, { host, port }) : this.#open({ host, port }, patience, onread));
      } catch (error) {
        failure ??= error;
      }
    }
    throw failure;
  }

  /** As `connect`, inside verified TLS where the route is `https`. */
  async connectHttp(route: Route, protocols: string[]): Promise<Socket> {
    const socket = await this.connect(route);
    return route.scheme === "https" ? this.#secure(socket, route.host, route.ca, protocols) : socket;
  }

  async connectProxy(proxy: CompanyProxy): Promise<Socket> {
    const socket = await this.#open(proxy, this.#context.caps.connectTime).catch((error) => {
      throw error instanceof Refused ? error : new Error(`the proxy cannot be reached: ${messageOf(error)}`);
    });
    return proxy.secure ? this.#secure(socket, proxy.host, [], ["http/1.1"]) : socket;
  }

  /** A socket that is only closed goes on sending what the kernel holds, which may be megabytes. */
  reset(): void {
    for (const socket of this.#sockets) {
      // Node never closes a socket that is reset while it shuts down.
      if (!socket.connecting && !socket.destroyed && !this.#isEnding(socket)) socket.resetAndDestroy();
    }
    void this.close();
  }

  #isEnding(socket: Socket | undefined): boolean {
    return socket !== undefined && (socket.writableEnded || this.#isEnding(this.#outer.get(socket)));
  }

  async close(): Promise<void> {
    await Promise.all([this.#secured.close(), this.#sockets.close()]);
  }

  async #open({ host, port }: Destination, patience: number, onread?: OnReadOpts): Promise<Socket> {
    const { upstreamConnections } = this.#context.caps;
    if (this.#sockets.size >= upstreamConnections) {
      throw new Refused({ reason: `the run has ${upstreamConnections} upstream connections open`, status: 503 });
    }
    const options = { host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000, onread };
    return ready(this.#sockets.add(connect(options)), "connect", patience);
  }

  async #tunnel(proxy: CompanyProxy, destination: Destination): Promise<Socket> {
    const socket = await this.connectProxy(proxy);
    const path = authorityOf(destination);
    const headers = { host: path, connection: "keep-alive", ...proxy.headers };
    request({ method: "CONNECT", path, headers, createConnection: () => socket })
      .on("error", (error) => socket.destroy(error))
      .on("connect", ({ statusCode = 0 }, _socket, head: Buffer) => {
        if (statusCode < 200 || statusCode > 299) {
          const hint = statusCode === 407 ? "Put the login in its URL" : isIP(destination.host) && LET_PROXY_RESOLVE;
          return socket.destroy(new Error(`the proxy answered ${statusCode}${hint ? `. ${hint}` : ""}`));
        }
        if (head.length > 0) socket.unshift(head);
        socket.emit("tunnel");
      })
      .end();
    return ready(socket, "tunnel", this.#context.caps.connectTime);
  }

  async #secure(socket: Socket, host: string, ca: string[], protocols: string[]): Promise<TLSSocket> {
    const secured = connectTls({
      socket,
      host,
      servername: isIP(host) ? undefined : host,
      secureContext: this.#trustStore(ca),
      // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED on the host cannot send a key to an impostor.
      rejectUnauthorized: true,
      ALPNProtocols: protocols,
    });
    this.#outer.set(socket, secured);
    try {
      return await ready(this.#secured.add(secured), "secureConnect", this.#context.caps.connectTime);
    } catch (error) {
      socket.destroy();
      if (!secured.authorizationError) throw error;
      throw new Refused({
        reason: `the certificate of ${host} cannot be verified (${errnoOf(error)})`,
        fix: "If a private CA signed it, add that CA's file to egress.upstreamCa in the policy",
        status: 502,
      });
    }
  }

  #trustStore(extra: string[]): SecureContext {
    const known = this.#trust.get(extra.join());
    if (known) return known;
    const store = trustStore([...extra, ...this.#context.upstreamCa]);
    this.#trust.set(extra.join(), store);
    return store;
  }
}

/** At most three, with both families among them where the name has both. */
function spread(addresses: string[]): string[] {
  return addresses.length <= 3 ? addresses : [...addresses.slice(0, 2), ...addresses.slice(-1)];
}

function ready<Kind extends Socket>(socket: Kind, event: string, patience: number): Promise<Kind> {
  return new Promise((resolve, reject) => {
    const settle = (error?: Error) => {
      clearTimeout(timer);
      socket.off("error", settle).off("close", closed);
      if (error) reject(error);
      else resolve(socket);
    };
    const closed = () => settle(new Error("the connection was closed"));
    const timer = setTimeout(() => socket.destroy(new Error(`no answer within ${patience / 1000}s`)), patience);
    socket.once(event, () => settle());
    socket.on("error", settle).on("close", closed);
    if (socket.destroyed) closed();
  });
}
