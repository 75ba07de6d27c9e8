import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startPostgres } from "../support/servers/postgres.ts";
import { on, sandbox, start, TIERS } from "./harness.ts";

const PASSWORD = "made-up-password-91c4e7";

describe("a database behind the gate", () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
    await postgres.sql([`create role agent login password '${PASSWORD}'`, "create database shop owner agent"]);
    process.env.SHOP_PASSWORD = PASSWORD;
    process.env.SHOP_URL = `postgresql://agent:${PASSWORD}@localhost:${postgres.port}/shop?sslmode=verify-full`;
  });
  afterAll(() => postgres?.close());

  function policyWith(name, credential, egress = {}) {
    const hosts = [`tcp://${postgres.host}:${postgres.port}`];
    return {
      egress: { allow: hosts, pin: { [postgres.host]: "127.0.0.1" }, ...egress },
      credentials: { [name]: { hosts, postgres: { ca: postgres.caFile }, ...credential } },
    };
  }

  test.for(TIERS)("on %s, psql, pgbench and pg_dump work with no setting, and never get the password", async (tier) => {
    const asked = [];
    const credential = { from: "env:SHOP_PASSWORD", user: "agent", postgres: { database: "shop" } };
    const onApproval = ({ target }) => asked.push(target) > 0;
    const box = await sandbox(tier, policyWith("PGPASSWORD", credential), { onApproval });
    const setUp = await box.sh("pgbench -iq -I dtp");
    expect(setUp.exitCode, setUp.stderr).toBe(0);
    expect(asked.splice(0)[0]).toMatch(/^DROP TABLE pgbench_accounts/);

    const result = await box.sh(`set -e; env; bin=$(ls -d /usr/lib/postgresql/*/bin | tail -1)
      psql() { $bin/psql -XAt -v ON_ERROR_STOP=1 "$@"; }
      echo 1 | psql -c 'copy pgbench_branches (bid) from stdin'
      for mode in simple extended prepared; do $bin/pgbench -n -M $mode -c 2 -t 10; done
      echo large > large
      PGSSLMODE=require psql -c '\\d+ pgbench_accounts' -c '\\l' -c '\\df' -c '\\lo_import large'
      $bin/pg_dump`);
    expect(result.exitCode, result.stderr).toBe(0);
    expect(result.stdout.match(/processed: 20\/20/g)).toHaveLength(3);
    expect(result.stdout).toContain("COPY public.pgbench_history");
    expect(await postgres.sql("select count(*) from pgbench_history", { PGDATABASE: "shop" })).toBe("60");
    expect(asked).toEqual([]);
    expect(result.stdout + JSON.stringify(await box.events())).not.toContain(PASSWORD);
  });

  test("a connection URL works as it is, with TLS verified on both hops, under a budget", async () => {
    const box = await sandbox(
      "container",
      policyWith("DATABASE_URL", { from: "env:SHOP_URL" }, { budget: { sent: "1MiB" } }),
    );
    const result = await box.sh(
      `env; psql "$DATABASE_URL" -XAtc 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'`,
    );
    expect(result).toMatchObject({ stderr: "", stdout: expect.stringMatching(/sslmode=verify-full.*\nt\n$/s) });
    expect(result.stdout).not.toContain(PASSWORD);
  });
});

test("in the example, one DROP TABLE is denied with the table intact, and one is approved and runs once", async () => {
  const example = fileURLToPath(new URL("../../examples/guard-a-database/run.mjs", import.meta.url));
  const { exitCode, stdout, stderr } = await start([process.execPath, example, ...on(TIERS.at(-1))]).done;
  expect(exitCode, stderr).toBe(0);
  expect(stderr).toContain("ERROR:  cofferdam: the statement was refused");
  expect(stdout).toContain("tables left: orders; orders: 2; DROP statements received: 1");
});
