/** The database that replicas share. */
import { Kysely, PostgresDialect, type PostgresPoolClient, sql } from "kysely";
import pg from "pg";
import { describeSource, readSecret } from "../../credentials/sources.ts";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { ServerError } from "../errors.ts";
import { migrate } from "./migrations.ts";
import type { Database, Tables } from "./tables.ts";

/** Any number that nothing else in the database locks. */
const MIGRATING = 0xc0ffe4da;
const CONNECTIONS = 10;
/** The classes of SQLSTATE for a lost connection, a lack of resources and a shutdown, and the code of a read-only standby. */
const PASSING = /^(08|53|57|25006)/;

/** In milliseconds since 1970. Leases go by this one clock. */
export const NOW = sql<number>`extract(epoch from clock_timestamp())::float8 * 1000`;

/** No message repeats the address, which may hold a password. */
export async function readAddress(source: string): Promise<string> {
  const text = await readSecret(source);
  const refuse = (problem: string, fix: string) =>
    new CofferdamError("policy", `the database in ${describeSource(source)} ${problem}`, { fix });
  const url = URL.parse(text);
  if (!url || !/^postgres(ql)?:$/.test(url.protocol)) {
    throw refuse("is no PostgreSQL URL", "Write it as postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full");
  }
  // As the driver reads them: the last counts, and an empty one does not.
  const { host, sslmode } = Object.fromEntries(url.searchParams);
  if (sslmode || /^(localhost|127(\.\d+){3}|\[::1\]|(\/|%2F).*)$/i.test(host || url.hostname)) return text;
  throw refuse(
    "would be reached in the clear",
    "Add ?sslmode=verify-full, with &sslrootcert=FILE for a private CA. If the network is yours alone: sslmode=disable",
  );
}

/** A database that falls silent fails a query after `patience`, and holds no lock for a replica that has. */
export const clientSettings = (address: string, patience: number): pg.ClientConfig => ({
  connectionString: address,
  application_name: "cofferdam",
  connectionTimeoutMillis: patience,
  query_timeout: patience,
  idle_in_transaction_session_timeout: patience,
  keepAlive: true,
});

const unavailable = (cause: unknown) => new ServerError(503, "the database does not answer", { retryAfter: 5, cause });

export function connect(address: string, patience: number, max = CONNECTIONS): Database {
  const pool = new pg.Pool({ ...clientSettings(address, patience), max, idleTimeoutMillis: 0 });
  // A broken connection fails its query, if it has one, and is replaced.
  pool.on("error", () => {});
  pool.on("connect", (client) => {
    client.on("error", () => {});
  });
  // Kysely gives a connection back whatever became of its query, and one that timed out would hold up every later one.
  const lend = async () => {
    const client = await pool.connect().catch((cause) => Promise.reject(unavailable(cause)));
    let isBroken = false;
    const query = (text: string, values: readonly unknown[]) =>
      client.query(text, [...values]).catch((error) => {
        isBroken ||= !(error instanceof pg.DatabaseError) || PASSING.test(`${error.code}`);
        throw isBroken ? unavailable(error) : error;
      });
    // No cursor is ever asked for.
    return { query, release: () => client.release(isBroken) } as unknown as PostgresPoolClient;
  };
  return new Kysely<Tables>({ dialect: new PostgresDialect({ pool: { connect: lend, end: () => pool.end() } }) });
}

export async function openPostgres(source: string, patience = 10_000): Promise<Database> {
  const database = connect(await readAddress(source), patience);
  try {
    // Two that create the first table at once would collide.
    await database.connection().execute(async (connection) => {
      await sql`select pg_advisory_lock(${MIGRATING})`.execute(connection);
      await migrate(connection);
      await sql`select pg_advisory_unlock(${MIGRATING})`.execute(connection);
    });
    return database;
  } catch (error) {
    await database.destroy();
    if (error instanceof CofferdamError) throw error;
    const cause = error instanceof ServerError ? error.cause : error;
    const reason = messageOf(cause) || errnoOf(cause);
    throw new CofferdamError("log", `cannot use the database in ${describeSource(source)}: ${reason}`, {
      fix: "Check its address and login, and that this role may create tables there.",
      cause,
    });
  }
}
