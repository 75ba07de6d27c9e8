import { describe, expect, test } from "vitest";
import { effectOfFunction, FAST_PATH } from "../../../src/authorization/postgres/functions.ts";
import { frame, int32 } from "../../../src/postgres-wire.ts";
import { bind, execute, extended, front, int16, parse, query, rawClient, SYNC, useDatabase } from "./support.ts";

const { postgres, rows } = useDatabase();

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
    [
      "a portal that SQL fetches from",
      [query("begin"), parse("", `${WIPE} returning n`), bind("", "p"), SYNC, query("move all in p; commit")],
      3,
    ],
    ["strings after SET", [query("set standard_conforming_strings = off"), query(TWO_FACED)], 2],
    ["strings after set_config in the same batch", [extended(OFF), extended(IN_CTE), SYNC], 1],
    ["strings under start-up options", [query(TWO_FACED)], 1, { options: "-c standard_conforming_strings=off" }],
    // In Shift JIS the last byte of this character takes the backslash with it.
    [
      "characters in another encoding",
      [extended("set names 'SJIS'"), query(String.raw`select E'ぁ\'; delete from t --'`), SYNC],
      2,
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

  test("what the planner would call at Bind", async () => {
    const messages = [
      parse("", "select from t where n = table_to_xml('t', true, true, '')::text::int"),
      bind(""),
      SYNC,
    ];
    // The control: this error quotes the table.
    expect(await (await rawClient(postgres.port, "")).send(messages)).toBe("1 E:22P02 Z:I");
    const gate = await front(postgres);
    const { send } = await gate.raw();
    expect(await send(messages)).toBe("1 E:42501 Z:I");
    gate.answer(true);
    expect(await send([extended("select table_to_xml('t', true, true, '') is null"), SYNC])).toBe("1 2 D:f C Z:I");
    expect(gate.asked).toHaveLength(2);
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
    ["a name that PREPARE might cut elsewhere", [query(`prepare ${"n".repeat(62)}é as select 1`)], "0A000"],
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
