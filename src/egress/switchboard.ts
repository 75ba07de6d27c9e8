/** Finds out what a connection speaks, and hands it to the relay or to the HTTP servers. */
import type { Socket } from "node:net";
import { createSecureContext, type SecureContext, TLSSocket } from "node:tls";
import { errnoOf } from "../errors.ts";
import { canonicalHost } from "../policy/egress/host.ts";
import { Recent } from "../recent.ts";
import { type Connection, type Context, ignore } from "./context.ts";
import { Dialer } from "./dial.ts";
import { Inspector } from "./http/inspector.ts";
import { serveHttp1 } from "./http/server1.ts";
import type { Grounds } from "./refusal.ts";
import { relay } from "./relay.ts";
import { refuseConnection } from "./report.ts";
import { Router } from "./routes.ts";
import { sniff } from "./sniff.ts";

const CERTIFICATES_KEPT = 256;
/** FTP, SSH, SMTP, POP, IMAP and MySQL, whose clients may wait to be greeted. */
const SERVER_SPEAKS_FIRST = [21, 22, 25, 110, 143, 587, 3306];

export class Switchboard {
  readonly context: Context;
  readonly router: Router;
  readonly dialer: Dialer;
  readonly #inspector: Inspector;
  readonly #certificates = new Recent<string, SecureContext>(CERTIFICATES_KEPT);
  readonly #http1: (socket: Socket, connection: Connection) => void;
  #turns: Promise<unknown> = Promise.resolve();

  constructor(context: Context) {
    this.context = context;
    this.router = new Router(context);
    this.dialer = new Dialer(context);
    this.#inspector = new Inspector(context, this.router, this.dialer);
    this.#http1 = serveHttp1(this.#inspector, (socket, connection) => this.#refuseOpaque(socket, connection));
  }

  async serve(raw: Socket, connection: Connection): Promise<void> {
    const { access } = this.context;
    const tunnel = access.decideTunnel(connection.destination);
    if (tunnel.effect !== "deny") return relay(this, raw, connection, tunnel);

    // A refusal waits for the request, to which it can be told. One that never comes must not hide the attempt.
    const decision = access.decideDestination(connection.destination);
    const logIfUnseen = () => {
      const grounds = connection.objection ?? (decision.effect === "deny" ? decision : undefined);
      if (grounds && !connection.logged) refuseConnection(this.context, connection, grounds);
    };
    if (raw.destroyed) return logIfUnseen();
    raw.once("close", logIfUnseen);

    let socket = raw;
    const patience = this.#patience(connection, decision.effect === "allow");
    let protocol = await sniff(socket, patience);
    if (protocol === "tls") {
      socket = await this.#endTls(raw, connection);
      protocol = await sniff(socket, patience);
    }
    const unused = protocol === "silent" && isWebPort(connection);
    if (protocol === "closed" || unused || socket.destroyed) return void socket.destroy();
    if (protocol === "http/1.1") return this.#http1(socket, connection);
    if (protocol !== "h2") return this.#refuseOpaque(socket, connection);
    const { serveHttp2 } = await import("./http/server2.ts");
    if (!socket.destroyed) serveHttp2(this.#inspector, socket, connection);
  }

  async close(): Promise<void> {
    await this.dialer.close();
  }

  /** How long a client may say nothing before it is taken for one that does not speak HTTP. */
  #patience(connection: Connection, allowed: boolean): number {
    const { unusedTime, connectTime } = this.context.caps;
    if (allowed) return isWebPort(connection) ? unusedTime : connectTime;
    return SERVER_SPEAKS_FIRST.includes(connection.destination.port) ? 250 : Math.min(3000, connectTime);
  }

  #needsTunnel(connection: Connection, what: string): Grounds {
    const decision = this.context.access.decideTunnel(connection.destination);
    // A rule that came while this connection was open applies from the next one.
    if (decision.effect !== "deny") return { reason: what, fix: "Connect again" };
    return connection.objection ?? { reason: `${what}, and ${decision.reason}`, rule: decision.rule };
  }

  #refuseOpaque(socket: Socket, connection: Connection): void {
    const { body } = refuseConnection(
      this.context,
      connection,
      this.#needsTunnel(connection, "it is neither HTTP nor HTTPS"),
    );
    const look = this.context.watch?.stream(connection.destination, undefined, connection.parent);
    if (look) socket.on("data", look);
    socket.end(`${body.error}\r\n`, () => socket.destroy()).resume();
  }

  #certificateFor(host: string): SecureContext {
    const certificate = this.#certificates.get(host) ?? createSecureContext(this.context.authority.issue(host));
    this.#certificates.set(host, certificate);
    return certificate;
  }

  async #endTls(raw: Socket, connection: Connection): Promise<TLSSocket> {
    // One handshake starts in each turn of the event loop, so a run that opens a thousand delays no other.
    this.#turns = this.#turns.then(() => new Promise(setImmediate));
    await this.#turns;
    if (raw.destroyed) throw new Error("the client left");

    const { host } = connection.destination;
    connection.secure = true;
    const socket = new TLSSocket(raw, {
      isServer: true,
      secureContext: this.#certificateFor(host),
      ALPNProtocols: ["h2", "http/1.1"],
      SNICallback: (servername, done) => {
        const named = canonicalHost(servername);
        if (named !== host) connection.objection = { reason: `the TLS server name is ${named ?? "no host name"}` };
        // With a certificate for the name that it asked for, the client gets to read the refusal.
        done(null, this.#certificateFor(named ?? host));
      },
    }).on("error", ignore);
    socket.once("close", () => raw.destroy());

    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => socket.destroy(), this.context.caps.connectTime);
      const failed = (error?: Error) => {
        const allowed = this.context.access.decideDestination(connection.destination).effect === "allow";
        const code = errnoOf(error);
        if (allowed && !connection.logged && code?.startsWith("ERR_SSL")) {
          const what = `TLS with the client failed (${code}), as it does if the client pins certificates`;
          refuseConnection(this.context, connection, this.#needsTunnel(connection, what));
        }
        clearTimeout(timer);
        socket.destroy();
        reject(error);
      };
      const left = () => failed();
      socket.on("error", failed).once("end", left).once("close", left);
      socket.once("secure", () => {
        clearTimeout(timer);
        resolve(socket.off("error", failed).off("end", left).off("close", left));
      });
    });
  }
}

function isWebPort({ destination }: Connection): boolean {
  return destination.port === 443 || destination.port === 80;
}
