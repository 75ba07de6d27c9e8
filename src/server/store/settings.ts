import { sql } from "kysely";
import type { Database } from "./tables.ts";

/** Gives a setting, which becomes `first` if there is none. In a transaction it is then locked, in either database. */
export async function settle(database: Database, name: string, first: string): Promise<string> {
  const { value } = await database
    .insertInto("settings")
    .values({ name, value: first })
    .onConflict((conflict) => conflict.column("name").doUpdateSet({ value: sql.ref("settings.value") }))
    .returning("value")
    .executeTakeFirstOrThrow();
  return value;
}
