/** A migration that has been released is never changed: add another. */
import { type ColumnDefinitionBuilder, type Kysely, sql } from "kysely";
import { CofferdamError } from "../../errors.ts";
import type { Database } from "./tables.ts";

const required = (column: ColumnDefinitionBuilder) => column.notNull();
const primary = (column: ColumnDefinitionBuilder) => column.primaryKey().notNull();
/** Exact up to 2^53, and a number to every driver. PostgreSQL's gives a `bigint` as text. */
const NUMBER = "double precision";

async function first({ schema }: Pick<Kysely<unknown>, "schema">): Promise<void> {
  const owned = (name: string) =>
    schema
      .createTable(name)
      .addColumn("id", "text", primary)
      .addColumn("tenant", "text", required)
      .addColumn("created", NUMBER, required);
  const index = (table: string, ...columns: string[]) =>
    schema
      .createIndex([table, ...columns].join("_"))
      .on(table)
      .columns(columns);
  const statements = [
    schema.createTable("tenants").addColumn("name", "text", primary),
    owned("keys")
      .addColumn("role", "text", required)
      .addColumn("name", "text", required)
      .addColumn("hash", "text", (column) => column.notNull().unique())
      .addColumn("revoked", NUMBER),
    owned("sandboxes")
      .addColumn("state", "text", required)
      .addColumn("owner", "text")
      .addColumn("run", "text")
      .addColumn("workspace", "text")
      .addColumn("snapshot", "text")
      .addColumn("memory", NUMBER, required)
      .addColumn("stored", NUMBER, required)
      .addColumn("due", NUMBER)
      .addColumn("details", "text", required),
    owned("runs").addColumn("sandbox", "text", required),
    owned("snapshots")
      .addColumn("sandbox", "text", required)
      .addColumn("workspace", "text", required)
      .addColumn("stored", NUMBER, required)
      .addColumn("expires", NUMBER, required)
      .addColumn("details", "text", required),
    index("sandboxes", "tenant", "state", "created"),
    index("sandboxes", "tenant", "stored"),
    index("sandboxes", "due"),
    index("sandboxes", "workspace"),
    index("runs", "tenant", "created"),
    index("runs", "sandbox"),
    index("snapshots", "tenant", "created"),
    index("snapshots", "workspace"),
  ];
  for (const statement of statements) await statement.execute();
}

export const MIGRATIONS = [first];

/** Wholly or not at all, and in one process at a time. */
export async function migrate(database: Database, migrations = MIGRATIONS): Promise<void> {
  await database.schema
    .createTable("settings")
    .ifNotExists()
    .addColumn("name", "text", primary)
    .addColumn("value", "text", required)
    .execute();
  await database.transaction().execute(async (transaction) => {
    // Writing the row locks it, in either database.
    const { value } = await transaction
      .insertInto("settings")
      .values({ name: "version", value: "0" })
      .onConflict((conflict) => conflict.column("name").doUpdateSet({ value: sql.ref("settings.value") }))
      .returning("value")
      .executeTakeFirstOrThrow();
    if (!(Number(value) <= migrations.length)) {
      const message = `the server's database is of version ${value}, and this release knows up to ${migrations.length}`;
      throw new CofferdamError("log", message, { fix: "Use the release of Cofferdam that wrote it, or a later one." });
    }
    for (const migration of migrations.slice(Number(value))) await migration(transaction);
    const current = { value: `${migrations.length}` };
    await transaction.updateTable("settings").set(current).where("name", "=", "version").execute();
  });
}
