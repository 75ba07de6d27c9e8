/** The embedded database. Nothing outside this file is particular to SQLite. */
import { closeSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import { Kysely, type SqliteDatabase, SqliteDialect, type SqliteStatement } from "kysely";
import Sqlite from "libsql";
import { CofferdamError, messageOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { migrate } from "./migrations.ts";
import type { Database, Tables } from "./tables.ts";

const MOST_PREPARED = 500;

export const serverDirectory = () => join(stateDirectory(), "server");

function openFile(name: string): Sqlite.Database {
  mkdirSync(serverDirectory(), { recursive: true, mode: 0o700 });
  const path = join(serverDirectory(), name);
  try {
    closeSync(openSync(path, "wx", 0o600));
  } catch {
    // It is there already. Closing it would drop this process's locks, and any other fault shows next.
  }
  return new Sqlite(path);
}

/** libsql's statements do not say whether they give rows, which Kysely asks. */
function adapt(file: Sqlite.Database): SqliteDatabase {
  const prepared = new Map<string, SqliteStatement>();
  const prepare = (text: string): SqliteStatement => {
    const statement = file.prepare(text);
    return {
      reader: statement.columns().length > 0,
      all: (parameters) => statement.all(parameters),
      run: (parameters) => statement.run(parameters),
      iterate: (parameters) => statement.iterate(parameters),
    };
  };
  return {
    close: () => file.close(),
    prepare(text) {
      const statement = prepared.get(text) ?? prepare(text);
      if (prepared.size < MOST_PREPARED) prepared.set(text, statement);
      return statement;
    },
  };
}

/** Every commit outlives a killed process. With `durable` it outlives a power cut too, and waits for the disk. */
export async function openDatabase({ durable = false } = {}): Promise<Database> {
  try {
    const file = openFile("server.db");
    file.exec(`pragma busy_timeout = 5000; pragma journal_mode = wal; pragma synchronous = ${durable ? 2 : 1}`);
    const database = new Kysely<Tables>({ dialect: new SqliteDialect({ database: adapt(file) }) });
    await migrate(database);
    return database;
  } catch (cause) {
    if (cause instanceof CofferdamError) throw cause;
    throw new CofferdamError("log", `cannot open ${join(serverDirectory(), "server.db")}: ${messageOf(cause)}`, {
      fix: "Check that it is this user's and that the disk has room, or restore it from a backup.",
      cause,
    });
  }
}

/** The kernel drops the lock when its holder dies. So whoever has it knows that every other owner is gone. */
export function lockServer(): () => void {
  const file = openFile("serve.lock");
  try {
    file.exec("begin exclusive");
  } catch (cause) {
    file.close();
    throw new CofferdamError("run", `another server is using ${stateDirectory()}`, {
      fix: "Stop it, or give this one a COFFERDAM_HOME of its own.",
      cause,
    });
  }
  return () => {
    file.exec("rollback");
    file.close();
  };
}
