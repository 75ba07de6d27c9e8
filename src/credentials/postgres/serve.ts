/** Lets a workload use a database whose password it never has: it logs in here, we log in there, and the gate takes over. */
import type { Duplex } from "node:stream";
import { finished } from "node:stream/promises";
import { createSecureContext, type SecureContext, TLSSocket } from "node:tls";
import { messageOf } from "../../errors.ts";
import type { DatabaseLogin, DatabasePort } from "../../policy/credentials/postgres.ts";
import { frame, int32 } from "../../postgres-wire.ts";
import { printable } from "../../text.ts";
import { createScrubber, type Secrets } from "../scrubber.ts";
import type { Tunnel } from "../tunnels.ts";
import { readStartup, writeStartup } from "./startup.ts";
import { type Account, logIn, startTls } from "./upstream.ts";
import { AUTH, CANCEL_REQUEST, GSS_REQUEST, readBody, readMessage, TLS_REQUEST } from "./wire.ts";

const LOGIN_DEADLINE_MS = 30_000;

/** One credential. */
export interface Service {
  name: string;
  /** What the workload gives as its password. */
  placeholder: string;
  secrets: Secrets;
  account(): Promise<Account>;
  /** The only database that may be opened. */
  database?: string;
  /** What that host's certificate is verified against. Without it, that hop is not encrypted. */
  trustFor(host: string): SecureContext | undefined;
}

/** `services` are those that are bound to the tunnel's destination. The placeholder picks among them. */
export async function servePostgres(tunnel: Tunnel, services: Service[], databases: DatabasePort): Promise<void> {
  const { dial, destination, decided } = tunnel;
  const look = databases.watch?.stream(destination, undefined, undefined);
  const watched = (piece: Buffer) => {
    const refusal = look?.(piece);
    if (refusal) throw new Error(refusal.refused);
    return piece;
  };
  let { name } = tunnel;
  let client = tunnel.client.on("error", () => {});
  const open = [client];
  const cut = () => {
    for (const stream of open) stream.destroy();
  };
  const deadline = setTimeout(cut, LOGIN_DEADLINE_MS);
  const reach = async (trust: SecureContext | undefined) => {
    const socket = (await dial()).on("error", () => {});
    open.push(socket);
    if (client.destroyed) throw new Error("the connection ended during the login");
    return trust ? startTls(socket, destination.host, trust) : socket;
  };

  const greet = async (): Promise<Buffer> => {
    const offers = new Set([TLS_REQUEST, GSS_REQUEST]);
    for (;;) {
      const packet = await readBody(client, 4);
      if (!offers.delete(packet.readInt32BE())) return packet;
      if (packet.readInt32BE() === GSS_REQUEST) client.write("N");
      else client = await acceptTls(client, createSecureContext(databases.certificate(destination.host)));
      open.push(client);
    }
  };

  const admit = async (): Promise<DatabaseLogin | undefined> => {
    const gate = await databases.gate();
    const packet = watched(await greet());
    if (packet.readInt32BE() === CANCEL_REQUEST) {
      if (!gate.cancel(destination, packet.subarray(4))) return undefined;
      // The client takes the server's hanging up as its answer.
      const server = await reach(services[0]?.trustFor(destination.host));
      await finished(server.end(frame("", packet)).resume()).catch(() => {});
      return undefined;
    }
    const asked = readStartup(packet);
    client.write(frame("R", int32(AUTH.password)));
    // psql hangs up here to ask its user for a password.
    const given = await readMessage(client).catch(() => undefined);
    if (!given) return undefined;
    const password = watched(given.body).toString();
    const service = services.find(({ placeholder }) => given.type === "p" && password === `${placeholder}\0`);
    if (!service) {
      throw new Error("the password is not this run's placeholder. Give the value of the credential's variable");
    }
    name = service.name;
    const [account, trust] = [await service.account(), service.trustFor(destination.host)];
    const { database, startup } = writeStartup(asked, account.user, service.database);
    const server = await reach(trust);
    const welcome = await logIn(server, startup, account, trust !== undefined);
    const parent = decided(name, undefined, { database });
    client.write(welcome);
    // Blanking a short password, such as `postgres`, would damage data, and show which word it is.
    const scrub = createScrubber(services.map(({ secrets }) => secrets.unmistakable)).messages();
    return { client, server, destination, database, user: account.user, parent, look, scrub };
  };

  try {
    const login = await admit();
    clearTimeout(deadline);
    if (login) await (await databases.gate()).serve(login);
  } catch (error) {
    const reason = printable(messageOf(error));
    decided(name, reason);
    const refusal = frame("E", `SFATAL\0VFATAL\0C28000\0Mcofferdam: ${reason}\0\0`);
    if (!client.destroyed) await new Promise((resolve) => client.once("close", resolve).write(refusal, resolve));
  } finally {
    clearTimeout(deadline);
    cut();
  }
}

async function acceptTls(raw: Duplex, secureContext: SecureContext): Promise<Duplex> {
  await new Promise((resolve) => raw.write("S", resolve));
  if (raw.destroyed) throw new Error("the connection ended during the login");
  return new TLSSocket(raw, { isServer: true, secureContext, ALPNProtocols: ["postgresql"] }).on("error", () => {});
}
