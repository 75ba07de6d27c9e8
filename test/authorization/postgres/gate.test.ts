import { once } from "node:events";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import copy from "pg-copy-streams";
import Cursor from "pg-cursor";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { effectOfFunction, FAST_PATH } from "../../../src/authorization/postgres/functions.ts";
import { frame, int32 } from "../../../src/postgres-wire.ts";
import { startPostgres } from "../../support/servers/postgres.ts";
import { bind, execute, extended, front, held, int16, PASSWORD, parse, query, rawClient, SYNC } from "./support.ts";

let postgres;
beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.sql([
    `create role agent login password '${PASSWORD}'; grant all on schema public to agent`,
    `set password_encryption = md5; create role old login password '${PASSWORD}'`,
    ...["create database by_md5", "create database by_password"],
  ]);
});
afterAll(() => postgres?.close());
const refill = () =>
  postgres.sql(`set role agent; drop table if exists t;
    create table t (n int unique deferrable initially deferred); insert into t values (1), (2)`);
beforeEach(async () => void (await refill()));
const rows = () => postgres.sql("select string_agg(n::text, ',' order by n) from t");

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
    await expect(client.query(add)).rejects.toMatchObject({ code: "42501", message: /cofferdam: .*denied/ });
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

describe("the gate and the server agree on", () => {
  const WIPE = "delete from t";
  const run = (name) => [bind(name), execute(), SYNC];
  const OFF = "select set_config('standard_conforming_strings', 'off', false)";
  // One string and a comment with the setting on; a string and a second statement with it off.
  const TWO_FACED = String.raw`select '\' -- '; delete from t`;
  const IN_CTE = String.raw`with a as (select '\') select 1 -- '), d as (delete from t) select 1`;
  const FAILS_AT_COMMIT = "insert into t values (1);";
  const long = "n".repeat(63);

  test.for([
    ["a name whose second Parse failed", [parse("s", WIPE), SYNC, parse("s", "select 1"), SYNC, ...run("s")], 3],
    [
      "a name whose Close and Parse were skipped",
      [parse("s", WIPE), bind("none"), frame("C", "Ss\0"), parse("s", "select 1"), SYNC, ...run("s")],
      2,
    ],
    [
      "the unnamed statement after a skipped Parse",
      [parse("", WIPE), parse("s", "table none"), parse("", "select 1"), SYNC, ...run("")],
      2,
    ],
    ["a name from PREPARE", [query(`prepare s as ${WIPE}`), ...run("s")], 2],
    ["a name from Parse, in EXECUTE", [parse("s", WIPE), SYNC, query("explain analyze execute s")], 2],
    ["PREPARE and EXECUTE in one text", [query(`prepare s as ${WIPE}; execute s`)], 1],
    [
      "an EXECUTE that is itself prepared",
      [
        query("prepare s as select 1"),
        parse("e", "execute s"),
        SYNC,
        query(`deallocate s; prepare s as ${WIPE}`),
        ...run("e"),
      ],
      4,
    ],
    [
      "a PREPARE whose commit failed",
      [
        query("prepare s as select 1"),
        query(`${FAILS_AT_COMMIT} deallocate s`),
        query(`${FAILS_AT_COMMIT} prepare s as ${WIPE}`),
        query("execute s"),
      ],
      4,
    ],
    [
      "a name that is cut short",
      [parse(`${long}a`, WIPE), SYNC, parse(`${long}b`, "select 1"), SYNC, ...run(`${long}b`)],
      3,
    ],
    [
      "a portal whose second Bind failed",
      [
        query("begin"),
        parse("s", WIPE),
        parse("r", "select 1"),
        bind("s", "p"),
        SYNC,
        query("savepoint a"),
        bind("r", "p"),
        SYNC,
        query("rollback to a"),
        execute("p"),
        SYNC,
        query("commit"),
      ],
      7,
    ],
    ["strings after SET", [query("set standard_conforming_strings = off"), query(TWO_FACED)], 2],
    ["strings after set_config in the same batch", [extended(OFF), extended(IN_CTE), SYNC], 1],
    ["strings under start-up options", [query(TWO_FACED)], 1, { options: "-c standard_conforming_strings=off" }],
    // In Shift JIS the last byte of this character takes the backslash with it.
    [
      "characters in another encoding",
      [extended("set names 'SJIS'"), query(String.raw`select E'ぁ\'; delete from t --'`), SYNC],
      1,
    ],
  ])("%s", async ([, messages, ready, settings]) => {
    const { send } = await (await front(postgres)).raw(settings);
    expect(await send(messages, ready)).toMatch(/E:(42501|0A000|26000)/);
    expect(await rows()).toBe("1,2");
    expect(await send([query("rollback; select 7")])).toContain("D:7 C Z:I");

    // The control: the same bytes, sent straight to the server, empty the table.
    await (await rawClient(postgres.port, "", settings)).send(messages, ready);
    await expect.poll(rows).toBe("");
  });

  const data = (line) => frame("d", line);
  test.for([
    [
      "backslashes and accents in a pipeline",
      [extended("begin"), extended(String.raw`select 'é\'`), extended("commit"), SYNC],
      1,
    ],
    [
      "an accent in a failed transaction",
      [query("begin; select 1 / 0"), parse("", "rollback"), extended("select 'é'"), SYNC],
      2,
    ],
    [
      "COPY in the extended protocol",
      [extended("copy t from stdin"), SYNC, data("8\n"), frame("f", "no\0"), SYNC, query("select 1")],
      2,
    ],
    [
      "two COPYs in one text",
      [query("copy t from stdin; copy t from stdin; select 1 / 0"), data("8\n"), frame("c"), data("9\n"), frame("c")],
      1,
    ],
    ["a COPY that never begins", [extended("copy none from stdin"), SYNC, data("8\n"), frame("c"), SYNC], 2],
    ["empty statements", [query(""), query(" ; -- x"), extended(""), frame("D", "S\0"), SYNC], 3],
    [
      "names that are unknown or reused",
      [
        ...run("s"),
        execute("p"),
        SYNC,
        query("prepare s as select 1; discard plans; deallocate all; prepare s as select 2"),
        ...run("s"),
      ],
      4,
    ],
    ["a long pipeline", [...Array.from({ length: 1500 }, (_, n) => extended(`select ${n}`)), SYNC], 1],
  ])("the replies to %s", async ([, messages, ready]) => {
    const direct = await (await rawClient(postgres.port, "")).send(messages, ready);
    expect(await (await (await front(postgres)).raw()).send(messages, ready)).toBe(direct);
  });

  test("the numbers of the large-object functions; any other call by number asks", async () => {
    const names = await postgres.sql(
      `select json_object_agg(oid, proname) from pg_proc where oid in (${Object.keys(FAST_PATH)})`,
    );
    expect(JSON.parse(names)).toEqual(FAST_PATH);
    const { send } = await (await front(postgres)).raw();
    const call = (oid, value) => frame("F", int32(oid), int16(0), int16(1), int32(value.length), value, int16(0));
    expect(await send([call(715, "77"), call(964, "77"), call(870, "A")], 3)).toBe("V Z:I E:42501 Z:I E:42501 Z:I");
  });

  test("which built-in functions are no reads", async () => {
    const volatile = await postgres.sql(`select distinct proname from pg_proc where provolatile = 'v' and oid < 16384
      and not array[prorettype] || proargtypes::oid[] && '{internal,trigger,event_trigger}'::regtype[]::oid[]`);
    const HARMLESS =
      /^(random\w*|\w*uuid\w*|array_s\w+|clock_timestamp|timeofday|current_query|currtid2|currval|lastval|amvalidate|pg_sleep\w*|lo_(open|close|get|lseek\d*|tell\d*)|loread|pg_\w+_size|pg_(stat_(get|have|clear|force)|get|control|current_wal|last|is|partition|isolation_test|xact|available)_\w+|\w+_(status|pids|version|validator|handler)|pg_(jit_available|numa_available|prepared_xact|export_snapshot|sequence_last_value|notification_queue_usage|show_replication_origin_status))$/;
    expect(volatile.split("\n").filter((name) => !effectOfFunction(name) && !HARMLESS.test(name))).toEqual([]);
  });
});

describe("bad input", () => {
  test.for([
    ["a text with no end", [frame("Q", "select 1")], "08P01"],
    ["a second text behind the first", [frame("Q", "select 1\0drop table t\0")], "08P01"],
    ["a text that is not UTF-8", [query(Buffer.from("select '\xff'", "latin1"))], "22021"],
    ["a Bind that is cut short", [frame("B", "\0\0", int16(0), int16(1), int32(9)), SYNC], "08P01"],
    ["a name beyond ASCII", [parse("é", "select 1"), SYNC], "0A000"],
    ["too many statements", [query("select;".repeat(10_001))], "54000"],
  ])("%s is an error, and the connection goes on", async ([, messages, code]) => {
    const gate = await front(postgres);
    const { send } = await gate.raw();
    expect(await send(messages)).toBe(`E:${code} Z:I`);
    expect(gate.events.at(-1)).toMatchObject({ type: "tool", decision: "deny", protocol: "postgres" });
    expect(await send([query("select 1")])).toBe("D:1 C Z:I");
  });

  test.for([
    ["an unknown type", [frame("?")]],
    ["a negative length", [Buffer.from("Q"), int32(-1)]],
    ["a Sync with a body", [frame("S", "x")]],
    ["a query inside a COPY", [query("copy t from stdin"), frame("d", "3\n"), query("select 1")]],
  ])("%s ends the connection", async ([, messages]) => {
    const gate = await front(postgres);
    expect(await (await gate.raw()).send(messages)).toMatch(/E:08P01 closed$/);
    expect(gate.events.at(-1)).toMatchObject({ type: "tool", decision: "deny", protocol: "postgres" });
    expect(await rows()).toBe("1,2");
  });

  test("a run's connections share one allowance of memory", async () => {
    const gate = await front(postgres);
    const announce = Buffer.concat([query("select 1"), Buffer.from("B"), int32(60 << 20)]);
    const clients = await Promise.all([1, 2, 3, 4, 5].map(() => gate.raw()));
    for (const { send } of clients) await send([announce]);
    expect(gate.events.filter(({ reason }) => reason.includes("too much memory"))).toHaveLength(1);
  });
});
