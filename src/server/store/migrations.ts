/** A migration that has been released is never changed: add another. */
import { type ColumnDefinitionBuilder, type Kysely, sql } from "kysely";
import { CofferdamError } from "../../errors.ts";
import { settle } from "./settings.ts";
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
      .addColumn("home", "text", required)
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
      .addColumn("home", "text", required)
      .addColumn("workspace", "text", required)
      .addColumn("stored", NUMBER, required)
      .addColumn("expires", NUMBER, required)
      .addColumn("details", "text", required),
    schema
      .createTable("replicas")
      .addColumn("id", "text", primary)
      .addColumn("home", "text", (column) => column.notNull().unique())
      .addColumn("address", "text", required)
      .addColumn("port", "integer", required)
      .addColumn("expires", NUMBER, required),
    schema
      .createTable("logs")
      .addColumn("run", "text", primary)
      .addColumn("tenant", "text", required)
      .addColumn("home", "text", required)
      .addColumn("created", NUMBER, required)
      .addColumn("writer", "text")
      .addColumn("seq", "integer", required)
      .addColumn("head", "text", required)
      .addColumn("summary", "text", required)
      .addColumn("remains", "text")
      .addColumn("stale", "text"),
    schema
      .createTable("events")
      .addColumn("run", "text", (column) => column.notNull().references("logs.run").onDelete("cascade"))
      .addColumn("seq", "integer", required)
      .addColumn("line", "text", required)
      .addPrimaryKeyConstraint("events_order", ["run", "seq"]),
    schema.createTable("kills").addColumn("seq", "integer", primary).addColumn("details", "text", required),
    schema
      .createTable("revocations")
      .addColumn("agent", "text", required)
      .addColumn("tenant", "text", required)
      .addPrimaryKeyConstraint("revocations_subject", ["agent", "tenant"]),
    index("logs", "tenant", "created"),
    ...["writer", "stale"].map((column) => index("logs", column).where(sql.ref(column), "is not", null)),
    index("logs", "run").where(sql.ref("remains"), "is not", null),
    index("sandboxes", "owner").where(sql.ref("owner"), "is not", null),
    index("snapshots", "expires"),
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
    const value = await settle(transaction, "version", "0");
    if (!(Number(value) <= migrations.length)) {
      const message = `the server's database is of version ${value}, and this release knows up to ${migrations.length}`;
      throw new CofferdamError("log", message, { fix: "Use the release of Cofferdam that wrote it, or a later one." });
    }
    for (const migration of migrations.slice(Number(value))) await migration(transaction);
    const current = { value: `${migrations.length}` };
    await transaction.updateTable("settings").set(current).where("name", "=", "version").execute();
  });
}
