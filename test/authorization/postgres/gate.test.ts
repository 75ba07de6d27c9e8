import { once } from "node:events";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { describe, expect, test } from "vitest";
import { frame, int32 } from "../../../src/postgres-wire.ts";
import { extended, front, held, PASSWORD, query, SYNC, useDatabase } from "./support.ts";

const { postgres, rows } = useDatabase();

describe("logging in", () => {
  const verified = () => ({ postgres: { ca: postgres.caFile } });
  const WHO = "select current_user, ssl from pg_stat_ssl where pid = pg_backend_pid()";

  test.for([
    ["postgres", "agent"],
    ["by_md5", "old"],
    ["by_password", "agent"],
  ])("to %s, the session is the credential's, over TLS, whatever user is asked for", async ([PGDATABASE, user]) => {
    const gate = await front(postgres, { credential: { ...verified(), user } });
    expect(await gate.psql(WHO, { PGDATABASE, PGUSER: "admin" })).toBe(`${user}|t`);
  });

  test("on loopback there is no TLS by default, and then the password is never sent", async () => {
    expect(await (await front(postgres)).psql(WHO)).toBe("agent|f");
    const gate = await front(postgres, { credential: { user: "old" } });
    for (const PGDATABASE of ["by_md5", "by_password"]) {
      await expect(gate.psql(WHO, { PGDATABASE })).rejects.toThrow("asks for the password without TLS");
    }
  });

  test("elsewhere, a certificate from an unknown CA, or for another name, is refused", async () => {
    await expect((await front(postgres, { local: false })).psql(WHO)).rejects.toThrow("postgres.ca");
    const other = await front(postgres, { credential: verified(), host: "other.example.test" });
    await expect(other.psql(WHO)).rejects.toThrow("altnames");
  });

  test("what is not allowed in a login never reaches the server", async () => {
    const gate = await front(postgres, { credential: { postgres: { database: "postgres" } } });
    await expect(gate.psql(WHO, { PGPASSWORD: PASSWORD })).rejects.toThrow("not this run's placeholder");
    await expect(gate.psql(WHO, { PGDATABASE: "by_md5" })).rejects.toThrow("for the database postgres alone");
    for (const settings of [
      { replication: "database" },
      { "_pq_.x": "1" },
      { database: "d".repeat(64) },
      { "": "x" },
    ]) {
      expect((await gate.raw(settings)).welcome).toBe("E:28000 closed");
    }
    await once(connect(gate.port, "127.0.0.1").end("GET / HTTP/1.1\r\n\r\n").resume(), "close");
    expect(gate.events.at(-1)).toMatchObject({ decision: "deny", reason: "this is not a PostgreSQL login" });
    expect(gate.dial).not.toHaveBeenCalled();
  });

  test("the password is blanked in rows and errors, wherever a long reply is cut", async () => {
    const [gate, blank] = [await front(postgres), "*".repeat(PASSWORD.length)];
    const echo = `select repeat('${PASSWORD}', 20000), n from generate_series(1, 2) n`;
    const rowsOf = (text) => [1, 2].map((n) => `${text.repeat(20_000)}|${n}`).join("\n");
    expect((await gate.psql(echo)) === rowsOf(blank)).toBe(true);
    expect((await postgres.sql(echo)) === rowsOf(PASSWORD)).toBe(true);
    await expect(gate.psql(`select ('${PASSWORD}' || n)::int from t`)).rejects.toThrow(`"${blank}1"`);
  });

  test("a short password is left in rows, where it may be any word", async () => {
    await postgres.sql("create role plain login password 'postgres'");
    const gate = await front(postgres, { secret: "postgres", credential: { user: "plain" } });
    expect(await gate.psql("select current_database()")).toBe("postgres");
  });

  test("a connection URL gives the role and the database, and a stand-in without the password", async () => {
    const secret = `postgres://agent:${encodeURIComponent(PASSWORD)}@localhost/postgres?sslmode=require&sslkey=/k`;
    const gate = await front(postgres, { secret, credential: { user: undefined } });
    const [, PGPASSWORD] = /:(cofferdam\w+)@/.exec(gate.password);
    expect(gate.password).toBe(
      `postgres://agent:${PGPASSWORD}@db.example.test:${postgres.port}/postgres?sslmode=require`,
    );
    expect(await gate.psql(WHO, { PGPASSWORD, PGSSLMODE: "require" })).toBe("agent|f");
    expect(gate.broker.findIn(`x${PASSWORD}x`)).toBe("PGPASSWORD");
    await expect(front(postgres, { credential: { user: undefined } })).rejects.toThrow("user: ROLE");
    await expect(front(postgres, { secret: "postgres://agent@localhost/x" })).rejects.toThrow("has no password");
    await expect(front(postgres, { secret: "postgres://agent:p@s/s@localhost/x" })).rejects.toThrow("percent-encoded");
  });

  test("of two credentials for one server, the placeholder picks the role", async () => {
    const hosts = [`tcp://${postgres.host}:${postgres.port}`];
    const gate = await front(postgres, { others: { OLD: { from: "env:SECRET", hosts, user: "old", ...verified() } } });
    expect(await gate.psql(WHO)).toBe("agent|f");
    expect(await gate.psql(WHO, { PGPASSWORD: gate.broker.setup.env.OLD, PGDATABASE: "by_md5" })).toBe("old|t");
  });

  test("the server's own refusal comes through", async () => {
    await expect((await front(postgres)).psql(WHO, { PGDATABASE: "absent" })).rejects.toThrow(
      '"absent" does not exist',
    );
  });
});

describe("with pg", () => {
  test("a prepared statement is asked about at each execution, with its values, which the log never gets", async () => {
    const gate = await front(postgres);
    const client = await gate.client({ ssl: { ca: gate.ca, servername: postgres.host } });
    const add = {
      name: "add",
      text: "update t set n = n + $1 + length('in-text' || $2) * 0",
      values: [10, "a\nvalue"],
    };
    gate.answer(true);
    await client.query(add);
    gate.answer(false);
    await expect(client.query(add)).rejects.toMatchObject({
      code: "42501",
      message: expect.stringContaining("denied"),
    });
    await expect(client.query("select 'in-text")).rejects.toMatchObject({ code: "42601", position: "8" });
    expect((await client.query("select sum(n)::int from t where n > $1", [0])).rows).toEqual([{ sum: 23 }]);
    const shown = { statement: add.text, parameters: '$1 = "10"\n$2 = "a\\nvalue"' };
    expect(gate.asked).toMatchObject([{ shown, target: "UPDATE t" }, { shown }]);
    expect(JSON.stringify(gate.events)).not.toMatch(/in-text|nvalue/);
  });

  test.for([[[]], [[1]]])("a refusal fails its transaction, with the values %j", async ([values]) => {
    const client = await (await front(postgres)).client();
    await client.query("begin; insert into t values (3)");
    await expect(client.query(`update t set n = n + ${values.length ? "$1" : 1}`, values)).rejects.toThrow("refused");
    expect((await client.query("commit")).command).toBe("ROLLBACK");
    expect(await rows()).toBe("1,2");
  });

  test("COPY works both ways, and fails cleanly", async () => {
    const client = await (await front(postgres)).client();
    const lines = Array.from({ length: 20_000 }, (_, index) => `${index + 3}\n`);
    await pipeline(Readable.from(lines), client.query(copy.from("copy t from stdin")));
    await expect(pipeline(Readable.from(["x\n"]), client.query(copy.from("copy t from stdin")))).rejects.toThrow(
      "integer",
    );
    expect(await text(client.query(copy.to("copy t to stdout")))).toBe(`1\n2\n${lines.join("")}`);
  });

  test("a cursor is asked about once, however often it is read", async () => {
    const gate = await front(postgres);
    gate.answer(true);
    const cursor = (await gate.client()).query(new Cursor("update t set n = n + 10 returning n"));
    expect([await cursor.read(1), await cursor.read(1), await cursor.read(1)]).toEqual([[{ n: 11 }], [{ n: 12 }], []]);
    expect(gate.asked).toHaveLength(1);
  });

  test("a long statement is read in a thread, and decided like any other", async () => {
    const client = await (await front(postgres)).client();
    const long = `select '${"x".repeat(3_000_000)}' as x`;
    expect((await client.query(long)).rows[0].x).toHaveLength(3_000_000);
    await expect(client.query(`${long}; drop table t`)).rejects.toMatchObject({ code: "42501" });
    await expect(client.query(`select ${"1+".repeat(100_000)}1`)).rejects.toMatchObject({ code: "54001" });
    await expect(client.query(`select ${"1,".repeat(600_000)}1`)).rejects.toMatchObject({ code: "54000" });
    await expect(client.query(`select '${"x".repeat(17 << 20)}'`)).rejects.toThrow("over 16MiB");
    expect((await client.query(long)).rowCount).toBe(1);
  });

  test("repeated reads are counted in the log, and each write is there", async () => {
    const gate = await front(postgres);
    const client = await gate.client();
    for (let n = 0; n < 100; n++) await client.query(`select * from t where n = ${n}`);
    for (const n of [3, 4]) await client.query(`insert into t values (${n})`);
    await client.end();
    const logged = (target) => gate.events.filter((event) => event.target === target);
    await expect.poll(() => logged("SELECT t").reduce((sum, { count = 1 }) => sum + count, 0)).toBe(100);
    expect(logged("SELECT t").length).toBeLessThan(100);
    expect(logged("INSERT t")).toHaveLength(2);
  });

  test("the policy's rules decide, by table", async () => {
    const authorization = { allow: [{ sql: "truncate", tables: "t" }], deny: [{ sql: "read", tables: "pg_roles" }] };
    const gate = await front(postgres, { policy: { authorization } });
    await expect(gate.psql("with r as (table pg_catalog.pg_roles) select 1")).rejects.toThrow("refused");
    await gate.psql("truncate t");
    expect([await rows(), gate.asked]).toEqual(["", []]);
  });

  test("what the run watches for is seen inside TLS, and stops the connection", async () => {
    const watch = { stream: () => (piece) => (piece.includes("bait") ? { refused: "a tripwire" } : undefined) };
    const gate = await front(postgres, { watch });
    await expect(gate.psql("select 1", { PGAPPNAME: "bait" })).rejects.toThrow("tripwire");
    await expect(gate.psql("insert into t values (length('bait'))", { PGSSLMODE: "require" })).rejects.toThrow(
      "tripwire",
    );
    expect(await rows()).toBe("1,2");
  });
});

describe("a hold", () => {
  const cancel = (gate, key) =>
    once(
      connect(gate.port, "127.0.0.1")
        .end(frame("", int32(80877102), key))
        .resume(),
      "close",
    );

  test("is withdrawn by a cancel request, which otherwise goes to the server", async () => {
    const gate = await front(postgres);
    gate.answer(undefined);
    const { send, key } = await gate.raw();
    const answer = send([query("drop table t")]);
    await held(gate);
    await cancel(gate, Buffer.alloc(8));
    await held(gate);
    await cancel(gate, key);
    expect([await answer, gate.approvals.list()]).toEqual(["E:57014 Z:I", []]);
    expect(gate.dial).toHaveBeenCalledOnce();

    const sleeping = send([query("select pg_sleep(40)")]);
    const sleepers = () => postgres.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'");
    await expect.poll(sleepers, { timeout: 20_000 }).toBe("1");
    await cancel(gate, key);
    expect([await sleeping, await rows()]).toEqual(["E:57014 Z:I", "1,2"]);
  });

  test("is withdrawn when its client leaves", async () => {
    const gate = await front(postgres);
    gate.answer(undefined);
    const { socket } = await gate.raw();
    socket.write(query("drop table t"));
    const { id } = await held(gate);
    socket.end(frame("X"));
    await expect.poll(() => gate.approvals.list(), { timeout: 20_000 }).toEqual([]);
    expect(() => gate.approvals.answer(id, { approved: true }, "library")).toThrow();
    expect(await rows()).toBe("1,2");
  });

  test("does not run, though approved, once the run is frozen", async () => {
    let refusal: object | undefined;
    const gate = await front(postgres, { watch: { stream: () => () => refusal } });
    gate.answer(undefined);
    const answer = (await gate.raw()).send([query("drop table t")]);
    const { id } = await held(gate);
    refusal = { refused: "the run is frozen" };
    gate.approvals.answer(id, { approved: true }, "library");
    expect([await answer, await rows()]).toEqual(["E:42501 closed", "1,2"]);
  });

  test("keeps its place in a pipeline, and its refusal undoes its batch alone", async () => {
    const gate = await front(postgres);
    const { send } = await gate.raw();
    const batches = [
      [extended("insert into t values (3)"), SYNC],
      [
        extended("insert into t values (4)"),
        extended("truncate t"),
        extended("drop table t"),
        query("drop table t"),
        SYNC,
      ],
      [extended("select 1 / 0"), extended("drop table t"), SYNC],
      [query("select count(*) from t")],
    ];
    expect(await send(batches.flat(), 4)).toBe("1 2 C Z:I 1 2 C 1 2 E:42501 Z:I 1 E:22012 Z:I D:3 C Z:I");
    expect(gate.asked.map(({ target }) => target)).toEqual(["TRUNCATE t"]);
  });
});
