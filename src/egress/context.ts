import type { Duplex } from "node:stream";
import type { Recorder } from "../evidence/events.ts";
import type { EgressPolicy } from "../policy/egress/index.ts";
import type { AuthorizationPort, CredentialPort, Destination, WatchPort } from "../policy/ports.ts";
import type { Access } from "./access.ts";
import type { Budget } from "./budget.ts";
import type { Caps } from "./caps.ts";
import type { Grounds } from "./refusal.ts";
import type { Authority } from "./tls/authority.ts";

/** What the parts of one run's gateway share. */
export interface Context {
  runId: string;
  policy: EgressPolicy;
  caps: Caps;
  record: Recorder;
  credentials: CredentialPort;
  authorization: AuthorizationPort;
  watch: WatchPort | undefined;
  access: Access;
  budget: Budget;
  authority: Authority;
  /** The PEM certificates of `upstreamCa`. */
  upstreamCa: string[];
}

/** A connection from the workload to a name. */
export interface Connection {
  destination: Destination;
  /** The destination as `host:port`. */
  target: string;
  /** The event of the name's look-up. */
  parent: number | undefined;
  secure: boolean;
  /** Set where nothing on this connection may pass, whatever the rules say. */
  objection?: Grounds;
  /** Whether any decision on it is in the log. */
  logged: boolean;
}

/** A run's open sockets of one kind. None of them can raise an unhandled error, or outlive the run. */
export class Sockets<Kind extends Duplex = Duplex> {
  readonly #open = new Set<Kind>();
  #closed = false;

  get size(): number {
    return this.#open.size;
  }

  [Symbol.iterator](): Iterator<Kind> {
    return this.#open.values();
  }

  add<Socket extends Kind>(socket: Socket): Socket {
    socket.on("error", ignore);
    if (this.#closed) socket.destroy();
    if (socket.destroyed) return socket;
    this.#open.add(socket.once("close", () => this.#open.delete(socket)));
    return socket;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#open].map((socket) => new Promise((done) => socket.once("close", done).destroy())));
  }
}

/** For an error that is followed by a `close`, or that has nobody left to be told. */
export function ignore(): void {}
