/** The gate for one run's PostgreSQL connections. The broker logs each one in, and then hands it over. */
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize } from "../../policy/actions.ts";
import type { DatabaseGate } from "../../policy/credentials/postgres.ts";
import { Connection } from "./connection.ts";
import { Judge } from "./judge.ts";
import { loadParser } from "./parse.ts";
import { Reader } from "./reader.ts";

/** Of messages and prepared statements, for all of a run's connections. */
const MOST_HELD = 256 * 1024 * 1024;

export async function createPostgresGate(authorize: Authorize, record: Recorder): Promise<DatabaseGate> {
  await loadParser();
  const reader = new Reader();
  const open = new Map<Connection, string>();
  const hasRoom = (bytes: number) => [...open.keys()].reduce((sum, { size }) => sum + size, bytes) <= MOST_HELD;
  return {
    async serve(login) {
      const { destination } = login;
      const judge = new Judge(authorize, record, login);
      const connection = new Connection(login, { reader, judge, hasRoom });
      open.set(connection, `${destination.host}:${destination.port}`);
      await connection.closed;
      open.delete(connection);
    },
    cancel({ host, port }, key) {
      const found = [...open].find(([{ session }, at]) => at === `${host}:${port}` && session.ledger.key?.equals(key));
      return found !== undefined && !found[0].session.withdraw();
    },
  };
}
