/** Who is at the other end of a TCP connection on the host's loopback. */
import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { errnoOf } from "../../errors.ts";

/** A client with an IPv6 socket, such as Java's, is in the second table, under a mapped address. */
const TABLES = { tcp: "", tcp6: "0000000000000000FFFF0000" };

function endpoint(address = "", port = 0): string {
  const bytes = Buffer.from(address.split(".").map(Number)).reverse();
  return `${bytes.toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
}

/** The uid that made the peer's socket. Undefined once the peer has closed that. */
export async function peerUid(socket: Socket): Promise<number | undefined> {
  const [theirs, ours] = [
    endpoint(socket.remoteAddress, socket.remotePort),
    endpoint(socket.localAddress, socket.localPort),
  ];
  for (const [name, prefix] of Object.entries(TABLES)) {
    const table = await readFile(`/proc/self/net/${name}`, "latin1").catch((error) =>
      errnoOf(error) === "ENOENT" ? "" : Promise.reject(error),
    );
    const row = new RegExp(`: ${prefix}${theirs} ${prefix}${ours}(?: \\S+){4} +(\\d+) +\\d+ (\\d+) `);
    const [, uid, inode] = row.exec(table) ?? [];
    // What is left of a closed socket has no inode, and is listed as root's.
    if (uid) return inode === "0" ? undefined : Number(uid);
  }
  return undefined;
}
