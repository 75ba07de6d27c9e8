/** Lets a workload use a database lease whose password it never has: it logs in here, and we log in there. */
import type { Duplex } from "node:stream";
import { finished } from "node:stream/promises";
import { messageOf } from "../../../errors.ts";
import { printable } from "../../../text.ts";
import type { Connection } from "../types.ts";
import { type Account, logIn, startTls } from "./upstream.ts";
import { AUTH, CANCEL_REQUEST, frame, GSS_REQUEST, int32, readBody, readMessage, TLS_REQUEST } from "./wire.ts";

const LOGIN_DEADLINE_MS = 30_000;
/** The longest in protocol 3.2: the code, a process id and a key of 256 bytes. */
const MAX_CANCEL = 264;

export async function servePostgres(connection: Connection, account: Account): Promise<void> {
  const { client, dial, destination, placeholder, decided } = connection;
  const open = [client.on("error", () => {})];
  const cut = () => {
    for (const stream of open) stream.destroy();
  };
  const deadline = setTimeout(cut, LOGIN_DEADLINE_MS);
  const reach = async () => {
    const socket = (await dial()).on("error", () => {});
    open.push(socket);
    if (client.destroyed) throw new Error("the connection ended during the login");
    return account.trust ? startTls(socket, destination.host, account.trust) : socket;
  };

  const admit = async (): Promise<Duplex | undefined> => {
    const packet = await readStartup(client);
    if (packet.readInt32BE() === CANCEL_REQUEST && packet.length <= MAX_CANCEL) {
      const server = await reach();
      // The client takes the server's hanging up as its answer.
      await finished(server.end(frame("", packet)).resume()).catch(() => {});
      return undefined;
    }
    if (packet.readInt16BE() !== 3) throw new Error("this is not a PostgreSQL login");
    client.write(frame("R", int32(AUTH.password)));
    // psql hangs up here to ask its user for a password.
    const given = await readMessage(client).catch(() => undefined);
    if (!given) return undefined;
    if (given.type !== "p" || given.body.toString() !== `${placeholder}\0`) {
      throw new Error("the password is not this run's placeholder. Give the value of the credential's variable");
    }
    const server = await reach();
    const welcome = await logIn(server, packet, account);
    decided();
    client.write(welcome);
    return server;
  };

  try {
    const server = await admit();
    clearTimeout(deadline);
    if (!server) return;
    client.pipe(server).pipe(client);
    await Promise.all([finished(client), finished(server, { writable: false })]).catch(() => {});
  } catch (error) {
    const reason = printable(messageOf(error));
    decided(reason);
    const refusal = frame("E", `SFATAL\0VFATAL\0C28000\0Mcofferdam: ${reason}\0\0`);
    await new Promise((resolve) => client.write(refusal, resolve));
  } finally {
    clearTimeout(deadline);
    cut();
  }
}

/** The hop from the sandbox to here crosses no network, so each offer of encryption is declined. */
async function readStartup(client: Duplex): Promise<Buffer> {
  const offers = new Set([TLS_REQUEST, GSS_REQUEST]);
  for (;;) {
    const packet = await readBody(client, 4);
    if (!offers.delete(packet.readInt32BE())) return packet;
    client.write("N");
  }
}
