/** Lets a workload use a database whose password it never has: it logs in here, we log in there, and the gate takes over. */
import type { Duplex } from "node:stream";
import { finished } from "node:stream/promises";
import { type SecureContext, TLSSocket } from "node:tls";
import { messageOf } from "../../errors.ts";
import type { DatabaseGate, DatabaseLogin } from "../../policy/credentials/postgres.ts";
import { frame, int32 } from "../../postgres-wire.ts";
import { printable } from "../../text.ts";
import type { Tunnel } from "../tunnels.ts";
import { rewriteStartup } from "./startup.ts";
import { type Account, logIn, startTls } from "./upstream.ts";
import { AUTH, CANCEL_REQUEST, GSS_REQUEST, readBody, readMessage, TLS_REQUEST } from "./wire.ts";

const LOGIN_DEADLINE_MS = 30_000;

export interface Service {
  gate: DatabaseGate;
  /** What the workload gives as its password. */
  placeholder: string;
  account(): Promise<Account>;
  /** The only database that may be opened. */
  database?: string;
  /** What the server's certificate is verified against. Without it, that hop is not encrypted. */
  trust?: SecureContext;
  /** For a workload that asks for TLS. */
  identity(): SecureContext;
}

export async function servePostgres(tunnel: Tunnel, service: Service): Promise<void> {
  const { name, dial, destination, decided } = tunnel;
  const { gate, trust } = service;
  let client = tunnel.client.on("error", () => {});
  const open = [client];
  const cut = () => {
    for (const stream of open) stream.destroy();
  };
  const deadline = setTimeout(cut, LOGIN_DEADLINE_MS);
  const reach = async () => {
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
      else client = await acceptTls(client, service.identity());
      open.push(client);
    }
  };

  const admit = async (): Promise<DatabaseLogin | undefined> => {
    const packet = await greet();
    if (packet.readInt32BE() === CANCEL_REQUEST) {
      if (!gate.cancel(destination, packet.subarray(4))) return undefined;
      // The client takes the server's hanging up as its answer.
      await finished((await reach()).end(frame("", packet)).resume()).catch(() => {});
      return undefined;
    }
    const account = await service.account();
    const { database, startup } = rewriteStartup(packet, account.user, service.database);
    client.write(frame("R", int32(AUTH.password)));
    // psql hangs up here to ask its user for a password.
    const given = await readMessage(client).catch(() => undefined);
    if (!given) return undefined;
    if (given.type !== "p" || given.body.toString() !== `${service.placeholder}\0`) {
      throw new Error("the password is not this run's placeholder. Give the value of the credential's variable");
    }
    const server = await reach();
    const welcome = await logIn(server, startup, account, trust !== undefined);
    const parent = decided(name, undefined, { database });
    client.write(welcome);
    return { client, server, destination, database, user: account.user, parent };
  };

  try {
    const login = await admit();
    clearTimeout(deadline);
    if (login) await gate.serve(login);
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
