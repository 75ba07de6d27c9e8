/** Keeps the agents that `cofferdam revoke` has cut off the same on every replica. */
import { listRevocations, restoreAgent, revokeAgent } from "../../credentials/revocations.ts";
import type { Database, Tables } from "../store/tables.ts";

type Row = Tables["revocations"];
const byName = (rows: Row[]) => new Map(rows.map((row) => [JSON.stringify([row.agent, row.tenant]), row]));
const without = (all: Map<string, Row>, others: Map<string, Row>) =>
  [...all].flatMap(([name, row]) => (others.has(name) ? [] : row));
const subjectOf = ({ agent, tenant }: Row) => ({ agent, tenant: tenant || undefined });

export class Revocations {
  readonly #database: Database;
  /** What both sides had after the last turn. A replica that starts shares all that it has, which errs on the safe side. */
  #agreed = byName([]);

  constructor(database: Database) {
    this.#database = database;
  }

  async share(): Promise<void> {
    const database = this.#database;
    const here = byName(listRevocations().map(({ agent, tenant = "" }) => ({ agent, tenant })));
    for (const row of without(here, this.#agreed)) {
      await database
        .insertInto("revocations")
        .values(row)
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    }
    for (const row of without(this.#agreed, here)) {
      await database
        .deleteFrom("revocations")
        .where((where) => where.and(row))
        .execute();
    }
    const shared = byName(await database.selectFrom("revocations").selectAll().execute());
    for (const row of without(shared, here)) revokeAgent(subjectOf(row));
    for (const row of without(here, shared)) restoreAgent(subjectOf(row));
    this.#agreed = shared;
  }
}
