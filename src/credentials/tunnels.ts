/** Connections to `tcp://` hosts whose login happens at the gateway. */
import type { Duplex } from "node:stream";
import { CofferdamError } from "../errors.ts";
import type { CredentialPort, Destination } from "../policy/ports.ts";
import { type RunContext, unavailable } from "./supply.ts";

/** One connection of the workload's. */
export interface Tunnel {
  /** The first credential that is bound to its destination. */
  name: string;
  destination: Destination;
  client: Duplex;
  dial(): Promise<Duplex>;
  /** Logs that a credential is about to be used, or why it is not. It gives the event, or throws if the use must not happen. */
  decided(name: string, refused?: string, details?: object): number;
}

/** A connection that has logged in is as good as the credential, so none outlives the run. */
export class Tunnels {
  readonly #context: RunContext;
  readonly #open = new Set<Duplex>();

  constructor(context: RunContext) {
    this.#context = context;
  }

  terminator(
    name: string,
    destination: Destination,
    serve: (tunnel: Tunnel) => Promise<void>,
  ): NonNullable<ReturnType<CredentialPort["terminator"]>> {
    const { record, ended } = this.#context;
    const host = `${destination.host}:${destination.port}`;
    const checkAlive = () => {
      const end = ended();
      if (end) throw new CofferdamError("credential", end);
    };
    const decided: Tunnel["decided"] = (target, refused, details) => {
      if (!refused) checkAlive();
      return record({
        type: "credential",
        target,
        host,
        ...details,
        decision: refused ? "deny" : "allow",
        reason: refused ?? "attached",
      });
    };
    return async (client, dialUpstream) => {
      const dial = async () => {
        const upstream = this.#track(await dialUpstream());
        // What the workload wrote last is still on its way, so the upstream is ended before it is cut.
        const release = () => upstream.end(() => upstream.destroy());
        if (client.destroyed) release();
        else client.once("close", release);
        return upstream;
      };
      try {
        checkAlive();
        await serve({ name, destination, client: this.#track(client), dial, decided });
      } catch (error) {
        client.destroy();
        decided(name, unavailable(name, error).refused);
      }
    };
  }

  #track(stream: Duplex): Duplex {
    if (this.#context.ended()) return stream.destroy();
    this.#open.add(stream);
    return stream.once("close", () => this.#open.delete(stream));
  }

  close(): void {
    for (const stream of this.#open) stream.destroy();
  }
}

/** For a host that a credential is bound to over HTTP. Unread bytes could carry someone else's credential there. */
export async function refuseUnread({ name, client, decided }: Tunnel): Promise<void> {
  const reason = `${name} is bound to this host, so it must be inspected; allow it without tcp://`;
  decided(name, reason);
  client.end(`cofferdam: ${reason}\r\n`, () => client.destroy()).resume();
}
