import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { sql } from "kysely";
import { expect, test } from "vitest";
import { Keys } from "../../src/server/keys.ts";
import { MIGRATIONS, migrate } from "../../src/server/store/migrations.ts";
import { openDatabase, serverDirectory } from "../../src/server/store/sqlite.ts";
import { KEY } from "./harness.ts";

test("a key is stored only as a hash, in files of the owner's alone", async () => {
  const database = await openDatabase();
  const keys = await Keys.open(database);
  const { secret, id } = await keys.create({ tenant: "acme", role: "agent" });
  const files = readdirSync(serverDirectory()).map((name) => join(serverDirectory(), name));
  const stored = files.map((path) => readFileSync(path, "latin1")).join();
  expect([stored.includes(id), stored.includes(secret.slice(4))]).toEqual([true, false]);
  expect(files.filter((path) => statSync(path).mode & 0o077)).toEqual([]);
  expect(await keys.revoke("0".repeat(12))).toBe(false);
  expect(await keys.find(secret)).toMatchObject({ revoked: null });

  const token = keys.token(id, "one", "access");
  expect(await keys.behind(token, "one", "access")).toMatchObject({ id });
  expect([await keys.behind(token, "two", "access"), await keys.behind(token, "one", "traffic")]).toEqual([
    undefined,
    undefined,
  ]);
  await database.destroy();
});

test("a new COFFERDAM_API_KEY revokes the one before, which setting it again does not bring back", async () => {
  const database = await openDatabase();
  const keys = await Keys.open(database);
  for (const given of [KEY, `${KEY}2`, KEY]) await keys.ensureFirst("acme", given);
  expect([(await keys.find(KEY)).revoked, (await keys.find(`${KEY}2`)).revoked]).toEqual([expect.any(Number), null]);
  await database.destroy();
});

test("a migration is applied once and wholly, and a newer database is refused", async () => {
  const database = await openDatabase();
  const add = (transaction) => transaction.schema.createTable("later").addColumn("id", "text").execute();
  const failing = (transaction) => add(transaction).then(() => Promise.reject(new Error("cut off")));
  await expect(migrate(database, [...MIGRATIONS, failing])).rejects.toThrow("cut off");
  await expect(sql`select * from later`.execute(database)).rejects.toThrow(/no such table/);
  for (let time = 0; time < 2; time++) await migrate(database, [...MIGRATIONS, add]);
  await database.destroy();
  await expect(openDatabase()).rejects.toThrow(`is of version ${MIGRATIONS.length + 1}, and this release knows up to`);
});
