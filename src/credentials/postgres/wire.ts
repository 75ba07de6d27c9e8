/** As much of PostgreSQL's framing as a login needs. Nothing is read past a message, so the gate gets the rest. */
import type { Readable } from "node:stream";

/** PostgreSQL's own limit for a start-up packet, and ample for the rest of a login. */
const MAX_MESSAGE = 10_000;

export const CANCEL_REQUEST = 80877102;
export const TLS_REQUEST = 80877103;
export const GSS_REQUEST = 80877104;

/** The codes of an `R` message. */
export const AUTH = { ok: 0, password: 3, md5: 5, sasl: 10, saslContinue: 11, saslFinal: 12 } as const;

export function readBytes(stream: Readable, length: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const settle = (bytes?: Buffer) => {
      stream.off("readable", attempt).off("end", settle).off("close", closed);
      if (bytes?.length === length) resolve(bytes);
      else reject(new Error("the connection ended during the login"));
    };
    const closed = () => settle();
    const attempt = () => {
      const bytes = stream.read(length);
      if (bytes || !stream.readable) settle(bytes);
    };
    stream.on("readable", attempt).on("end", settle).on("close", closed);
    attempt();
  });
}

export async function readBody(stream: Readable, least = 1): Promise<Buffer> {
  const length = (await readBytes(stream, 4)).readInt32BE() - 4;
  if (length < least || length > MAX_MESSAGE) throw new Error("this is not a PostgreSQL login");
  return readBytes(stream, length);
}

export async function readMessage(stream: Readable): Promise<{ type: string; body: Buffer }> {
  const type = (await readBytes(stream, 1)).toString("latin1");
  return { type, body: await readBody(stream) };
}
