/** Which database a state directory belongs to. Its workspaces would be taken for leftovers under any other. */
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { writePrivateJson } from "../../credentials/private-file.ts";
import { CofferdamError } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { settle } from "./settings.ts";
import { openDatabase, serverDirectory } from "./sqlite.ts";
import type { Database } from "./tables.ts";

/** The home of a server that has no replicas. */
const ALONE = "local";

interface Membership {
  version: 1;
  home: string;
  /** The id that the shared database holds. */
  fleet: string;
  /** Where its address is read. */
  database: string;
}

const path = () => join(serverDirectory(), "replica.json");
const read = (): Membership | undefined => (existsSync(path()) ? JSON.parse(readFileSync(path(), "utf8")) : undefined);
const openShared = async (source: string) => (await import("./postgres.ts")).openPostgres(source);

function refuse(whose: string): never {
  throw new CofferdamError("policy", `${stateDirectory()} holds the state of ${whose}`, {
    fix: "Start it as it was, or give this server a COFFERDAM_HOME of its own.",
  });
}

/** For a command, whether or not the server runs. */
export function openStored(): Promise<Database> {
  const source = read()?.database;
  return source ? openShared(source) : openDatabase({ durable: true });
}

/** For a server, which holds the lock. `source` gives the address of the shared database, if it is a replica. */
export async function openHome(source?: string): Promise<{ database: Database; home: string }> {
  const known = read();
  if (!source) return known ? refuse("a replica") : { database: await openDatabase(), home: ALONE };
  if (existsSync(join(serverDirectory(), "server.db"))) refuse("a server with the embedded database");
  const database = await openShared(source);
  try {
    const fleet = await settle(database, "fleet", randomBytes(8).toString("hex"));
    if (known && known.fleet !== fleet) refuse("a replica of another database");
    const home = known?.home ?? `${hostname()}-${randomBytes(4).toString("hex")}`;
    writePrivateJson(path(), { version: 1, home, fleet, database: source } satisfies Membership);
    return { database, home };
  } catch (error) {
    await database.destroy();
    throw error;
  }
}
