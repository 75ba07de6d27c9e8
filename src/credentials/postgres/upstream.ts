/** Our side of the connection to the database. */
import { createHash } from "node:crypto";
import { once } from "node:events";
import type { Duplex } from "node:stream";
import { connect, type SecureContext } from "node:tls";
import { messageOf } from "../../errors.ts";
import { frame, int32 } from "../../postgres-wire.ts";
import { startScram } from "./scram.ts";
import { AUTH, readBytes, readMessage, TLS_REQUEST } from "./wire.ts";

export interface Account {
  user: string;
  password: string;
}

export async function startTls(socket: Duplex, host: string, secureContext: SecureContext): Promise<Duplex> {
  socket.write(frame("", int32(TLS_REQUEST)));
  // Bytes that follow the answer came in the clear, and could be anyone's.
  if ((await readBytes(socket, 1)).toString() !== "S" || socket.readableLength > 0) {
    throw new Error("the server offers no TLS. Turn it on there, or set `postgres: { tls: false }`");
  }
  const secured = connect({ socket, servername: host, secureContext, rejectUnauthorized: true });
  secured.on("error", () => socket.destroy());
  await once(secured, "secureConnect").catch((error) => {
    throw new Error(`TLS failed: ${messageOf(error)}. If the server has a private CA, name it under \`postgres.ca\``);
  });
  return secured;
}

const md5 = (...parts: (string | Buffer)[]) =>
  parts.reduce((hash, part) => hash.update(part), createHash("md5")).digest("hex");

/** Logs in, and gives the messages that the workload must get before the gate takes over. */
export async function logIn(
  server: Duplex,
  startup: Buffer,
  { user, password }: Account,
  secure: boolean,
): Promise<Buffer> {
  const passed: Buffer[] = [];
  const next = async () => {
    let { type, body } = await readMessage(server);
    if (type === "v") {
      // The server speaks an older minor version than the workload asked for.
      passed.push(frame(type, body));
      ({ type, body } = await readMessage(server));
    }
    if (type === "R" && body.length >= 4) return { code: body.readInt32BE(), data: body.subarray(4) };
    const said = type === "E" ? /(?:^|\0)M([^\0]*)/.exec(body.toString())?.[1] : undefined;
    throw new Error(said?.replaceAll(password, "[secret]") ?? "the server does not speak PostgreSQL");
  };
  const expect = async (wanted: number) => {
    const { code, data } = await next();
    if (code !== wanted) throw new Error("the server broke off the login");
    return data.toString();
  };

  server.write(startup);
  const { code, data } = await next();
  if (code === AUTH.sasl) {
    const { first, answer } = startScram(password);
    server.write(frame("p", "SCRAM-SHA-256\0", int32(first.length), first));
    const { reply, expected } = await answer(await expect(AUTH.saslContinue));
    server.write(frame("p", reply));
    if ((await expect(AUTH.saslFinal)) !== expected) throw new Error("the server does not know this role's password");
  } else if (code === AUTH.password || code === AUTH.md5) {
    if (!secure) throw new Error("the server asks for the password without TLS. Set scram-sha-256 in its pg_hba.conf");
    server.write(frame("p", code === AUTH.md5 ? `md5${md5(md5(password, user), data)}` : password, "\0"));
  } else if (code !== AUTH.ok) {
    throw new Error("the server asks for something other than a password. Set scram-sha-256 in its pg_hba.conf");
  }
  if (code !== AUTH.ok) await expect(AUTH.ok);
  return Buffer.concat([...passed, frame("R", int32(AUTH.ok))]);
}
