/** The workload's start-up packet. It is read strictly and written anew, so that the server sees only what was checked. */
import { isUtf8 } from "node:buffer";
import { frame } from "../../postgres-wire.ts";

/** The server cuts a longer name short, and would open another database than the one that is decided on. */
const LONGEST_NAME = 63;

interface Startup {
  version: Buffer;
  given: Map<string, string>;
}

export function readStartup(packet: Buffer): Startup {
  const text = packet.toString("utf8", 4);
  const pairs = [...text.matchAll(/([^\0]+)\0([^\0]*)\0/gy)];
  const whole = `${pairs.map(([pair]) => pair).join("")}\0` === text && isUtf8(packet.subarray(4));
  if (packet.readInt16BE() !== 3 || !whole) throw new Error("this is not a PostgreSQL login");
  const given = new Map(pairs.map(([, name = "", value = ""]) => [name, value]));
  if (!/^(?:false|off|no|0)$/i.test(given.get("replication") ?? "false")) {
    throw new Error("a replication connection does not speak SQL, so it cannot be gated. Run it outside the sandbox");
  }
  if ([...given.keys()].some((name) => name.startsWith("_pq_."))) {
    throw new Error("the gate knows no extension of the protocol. Connect without _pq_ options");
  }
  return { version: packet.subarray(0, 4), given };
}

/** `only` is the one database that may be opened, if there is one. */
export function writeStartup({ version, given }: Startup, user: string, only?: string) {
  const database = given.get("database") || (only ?? user);
  if (Buffer.byteLength(database) > LONGEST_NAME)
    throw new Error(`a database's name has at most ${LONGEST_NAME} bytes`);
  if (only !== undefined && database !== only) throw new Error(`this credential is for the database ${only} alone`);
  given.set("user", user).set("database", database).delete("replication");
  return { database, startup: frame("", version, ...[...given].flat().map((word) => `${word}\0`), "\0") };
}
