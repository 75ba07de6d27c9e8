/** Where the other replicas reach this one. */
import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { isIP } from "node:net";
import { readSecret } from "../../credentials/sources.ts";
import { CofferdamError } from "../../errors.ts";

export async function ownAddress(given: string | undefined, database: string): Promise<string> {
  const fix = "Set replicas.address to the IP address at which the other replicas reach this one.";
  if (given !== undefined) {
    const address = given.startsWith("env:") ? await readSecret(given) : given;
    if (isIP(address) && !/^(0\.0\.0\.0|::)$/.test(address)) return address;
    throw new CofferdamError("policy", `replicas.address (${given}) is not one IP address`, { fix });
  }
  const { address, family } = await lookup(new URL(database).hostname.replace(/^\[|\]$/g, "") || "localhost").catch(
    (cause) => Promise.reject(new CofferdamError("policy", "cannot tell this replica's address", { fix, cause })),
  );
  // This picks a route, and sends nothing.
  const socket = createSocket(family === 6 ? "udp6" : "udp4");
  try {
    socket.connect(5432, address);
    await once(socket, "connect");
    return socket.address().address;
  } finally {
    socket.close();
  }
}
