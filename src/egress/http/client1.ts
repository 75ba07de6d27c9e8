/** HTTP/1.1 toward upstreams, over connections that are kept for one run. */
import { Agent, type ClientRequest, type ClientRequestArgs, type IncomingMessage, request } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { errnoOf } from "../../errors.ts";
import type { Caps } from "../caps.ts";
import { ignore } from "../context.ts";
import { authorityOf, type Dialer } from "../dial.ts";
import type { Route } from "../routes.ts";
import type { Call, Outgoing } from "./call.ts";
import { itemsOf } from "./message.ts";

/** Shorter than most servers wait, so that few requests meet a connection as it is being closed. */
const KEPT_FOR = 30_000;

interface Options extends ClientRequestArgs {
  route: Route;
  /** Whether the proxy is sent the request itself. Many refuse a tunnel to port 80. */
  forwarded: boolean;
}

class Pool extends Agent {
  readonly #dialer: Dialer;
  /** A connection that is open already, for the request that is being made. */
  spare: Socket | undefined;

  constructor(dialer: Dialer) {
    super({ keepAlive: true, keepAliveMsecs: 60_000, maxFreeSockets: 64, timeout: KEPT_FOR });
    this.#dialer = dialer;
  }

  override getName({ route, forwarded }: Options): string {
    return forwarded ? `${route.key} forwarded` : route.key;
  }

  override createConnection({ route, forwarded }: Options, done?: (error: Error | null, socket: Duplex) => void) {
    const { spare } = this;
    this.spare = undefined;
    if (spare) return spare;
    const opening =
      forwarded && route.proxy ? this.#dialer.connectProxy(route.proxy) : this.#dialer.connectHttp(route, ["http/1.1"]);
    opening.then(
      (socket) => done?.(null, socket),
      (error) => done?.(error, undefined as never),
    );
    return undefined;
  }
}

/** Whether a route's plain requests, with the proxy's login, are read by the proxy. */
export function isForwarded({ scheme, proxy, addresses }: Route): boolean {
  return scheme === "http" && proxy !== undefined && addresses.length === 0;
}

export class Http1Client {
  readonly #pool: Pool;
  readonly #caps: Caps;

  constructor(dialer: Dialer, caps: Caps) {
    this.#pool = new Pool(dialer);
    this.#caps = caps;
  }

  send(route: Route, { method, target, headers, hasBody }: Outgoing, spare?: Socket): Call {
    const forwarded = isForwarded(route) && !headers.upgrade;
    const fields = { ...headers, ...(forwarded && route.proxy?.headers) } as Record<string, string | string[]>;
    if (headers.upgrade) fields.connection = "Upgrade";
    // For some methods Node would send the body unframed, and the server would read it as a further request.
    if (hasBody && headers["content-length"] === undefined) fields["transfer-encoding"] = "chunked";
    const options: Options = {
      agent: this.#pool,
      route,
      forwarded,
      method,
      path: forwarded ? `http://${authorityOf(route)}${target}` : target,
      headers: fields,
      setHost: false,
      insecureHTTPParser: false,
      maxHeaderSize: this.#caps.headerBytes,
    };
    this.#pool.spare = spare;
    try {
      return callOf(request(options));
    } finally {
      this.#pool.spare?.destroy();
      this.#pool.spare = undefined;
    }
  }
}

function callOf(sent: ClientRequest): Call {
  let failure: unknown;
  const response: Call["response"] = new Promise((resolve, reject) => {
    const arrived = (message: IncomingMessage, socket?: Socket, rest?: Buffer) => {
      const { statusCode: status = 0, statusMessage: statusText, rawHeaders: headers } = message.on("error", ignore);
      const codings = itemsOf(message.headers["transfer-encoding"]);
      if (codings.some((coding) => coding !== "chunked")) return reject(new Error("its response's framing is unknown"));
      if (rest?.length) socket?.unshift(rest);
      const trailers = () => (message.complete ? message.rawTrailers : undefined);
      resolve({ status, statusText, headers, complete: false, body: message, trailers, socket });
    };
    sent.on("response", arrived).on("upgrade", arrived);
    sent.on("error", (error) => {
      failure = error;
      reject(error);
    });
  });
  return {
    body: sent,
    response,
    flush: () => sent.flushHeaders(),
    cancel: () => sent.destroy(),
    metStaleConnection: () => sent.reusedSocket && ["ECONNRESET", "EPIPE"].includes(errnoOf(failure) ?? ""),
  };
}
