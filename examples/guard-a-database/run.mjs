// The host's side of the example: a real database, `cofferdam run`, and the person who denies and approves.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { attempt, CLI } from "../../scripts/lib/process.mjs";
import { startDatabase } from "./database.mjs";

const cofferdam = async (...args) => (await promisify(execFile)(process.execPath, [CLI, ...args])).stdout;

async function show(...args) {
  console.log(`\n# cofferdam ${args.join(" ")}`);
  console.log(await cofferdam(...args));
}

async function tidyUp(database, directory) {
  await database.sql(`
    CREATE TABLE orders (id serial, item text, quantity int);
    INSERT INTO orders (item, quantity) VALUES ('rope', 2), ('tar', 5);
    CREATE TABLE old_imports (line text)`);
  // The server's own count of every DROP that reaches it.
  await database.sql(
    `CREATE SEQUENCE drops;
    CREATE FUNCTION count_drop() RETURNS event_trigger SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''drops''); END';
    CREATE EVENT TRIGGER count_drop ON ddl_command_start WHEN TAG IN ('DROP TABLE') EXECUTE FUNCTION count_drop()`,
    "admin",
  );

  const [project, policy] = [join(directory, "project"), join(directory, "policy.yaml")];
  cpSync(new URL("agent.sh", import.meta.url), join(project, "agent.sh"));
  const text = readFileSync(new URL("policy.yaml", import.meta.url), "utf8");
  writeFileSync(policy, text.replaceAll(":5432", `:${database.port}`));

  console.log(`On the host, the password is ${database.password} (made up for this run)`);
  const name = `janitor-${crypto.randomUUID().slice(0, 8)}`;
  const args = ["run", "--policy", policy, "--agent", name, ...process.argv.slice(2)];
  const env = { ...process.env, SHOP_PASSWORD: database.password };
  const options = { cwd: project, env, stdio: ["ignore", "inherit", "inherit"] };
  const agent = spawn(process.execPath, [CLI, ...args, "--", "sh", "agent.sh"], options);
  const exited = once(agent, "exit");
  process.once("exit", () => agent.kill());

  for (const [statement, answer] of [
    ["DROP TABLE orders;", ["deny", "--reason", "we still need the orders"]],
    ["DROP TABLE old_imports;", ["approve"]],
  ]) {
    let held;
    while (!held) {
      assert.equal(agent.exitCode, null, `the run ended before ${statement} was held`);
      await sleep(100);
      // Other runs of yours may be waiting too.
      held = JSON.parse(await cofferdam("approvals", "--json")).find(({ agent }) => agent === name);
    }
    assert.equal(held.shown.statement, statement);
    await show("approvals", held.id);
    await show(answer[0], held.id, ...answer.slice(1));
  }
  assert.deepEqual(await exited, [0, null]);

  const tables = await database.sql("SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'public'");
  const orders = await database.sql("SELECT count(*) FROM orders");
  const drops = await database.sql("SELECT pg_sequence_last_value('drops')", "admin");
  console.log(`\nThe database says: tables left: ${tables}; orders: ${orders}; DROP statements received: ${drops}`);
  assert.deepEqual([tables, orders, drops], ["orders", "2", "1"]);
}

await attempt(async () => {
  const database = await startDatabase();
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-example-"));
  try {
    await tidyUp(database, directory);
  } finally {
    await database.close();
    rmSync(directory, { recursive: true, force: true });
  }
});
