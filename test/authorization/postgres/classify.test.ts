import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { Inbox } from "../../../src/authorization/postgres/inbox.ts";
import * as messages from "../../../src/authorization/postgres/messages.ts";
import { loadParser, parse } from "../../../src/authorization/postgres/parse.ts";
import { Problem } from "../../../src/authorization/postgres/problem.ts";
import { Reader } from "../../../src/authorization/postgres/reader.ts";
import { Replies } from "../../../src/authorization/postgres/replies.ts";
import { frame } from "../../../src/postgres-wire.ts";

beforeAll(() => loadParser());

const summary = ({ statements, problem }) =>
  problem?.[0] ??
  statements.flatMap(({ deeds }) => deeds.map(({ effect, tables }) => [effect, ...tables].join(" "))).join(", ");

test.for(
  `select * from a join s.b using (id) where x in (select y from c)  =>  read a s.b c
  select 'drop table a' /* ; drop table a */ -- ; drop table a  =>  read
  select * from a x for update of x  =>  read a
  select 1; DROP TABLE a, "S"."B"  =>  read, drop a S.B
  with d as (delete from a returning *) select * from d  =>  unbounded a
  with d as (update a set x = 1 where id = 1 returning *) insert into b select * from d  =>  write b, write a
  with a as (select * from a) select * from a  =>  read a
  with recursive a as (select * from a) select * from a  =>  read
  with a as (select 1) delete from a  =>  unbounded a
  select * from (with a as (select 1) select * from a) s, a  =>  read a
  delete from a where id = 1  =>  write a
  delete from a x where x.id = $1 and true  =>  write a
  delete from a where current of c  =>  write a
  delete from a where false  =>  write a
  delete from a where 1 = 0 or id = 2  =>  write a
  delete from a where true  =>  unbounded a
  delete from a where 1 = 1  =>  unbounded a
  delete from a where 't'  =>  unbounded a
  delete from a where $1  =>  unbounded a
  delete from a where id = id  =>  unbounded a
  delete from a where id = 1 or true  =>  unbounded a
  delete from a where not (id = 1 and false)  =>  unbounded a
  delete from a where exists (select 1)  =>  unbounded a
  delete from a using b where b.id = 1  =>  unbounded a, read b
  update a set x = (select y from b where id = 1)  =>  unbounded a, read b
  insert into a values (1) on conflict (id) do update set x = excluded.x  =>  write a
  merge into a using b on a.id = b.id when matched then delete  =>  write a, read b
  merge into a using b on true when matched then update set x = 1  =>  unbounded a, read b
  merge into a using b on a.id = b.id when not matched by source then delete  =>  unbounded a, read b
  update pg_settings set setting = 'x' where name = 'y'  =>  opaque pg_settings
  explain delete from a  =>  read a
  explain (analyze off) delete from a  =>  read a
  explain analyse delete from a  =>  unbounded a
  explain (analyze false, analyze 1) delete from a  =>  unbounded a
  explain analyze create table b as with d as (delete from a returning *) table d  =>  create b, unbounded a
  select 1 into b union select 2  =>  create b
  copy a to stdout  =>  read a
  copy a from stdin  =>  write a
  copy (delete from a returning *) to stdout  =>  read, unbounded a
  copy a to program 'true'  =>  opaque a
  copy a from '/nonexistent'  =>  opaque a
  declare c cursor for select pg_read_file('x') from a  =>  session, opaque, read a
  fetch all from c; show all  =>  read, read
  begin; savepoint s; set x = 1; lock a; listen x; rollback  =>  session, session, session, session a, session, session
  commit prepared 'x'  =>  opaque
  create table a (id serial primary key, b int references b check (b > 0)) partition by hash (id)  =>  create a, read b
  create table a (x text default pg_read_file('x'))  =>  create a, opaque
  create index on a (lower(x))  =>  create a
  create view v as select * from a  =>  create v, read a
  create or replace view v as select 1  =>  alter v
  create schema s create table a () grant all on a to public  =>  create, create a, grant a
  create function f() returns int return 1  =>  opaque
  create rule r as on insert to a do also delete from b  =>  opaque a, unbounded b
  create trigger t after insert on a execute function f()  =>  opaque a
  create operator ! (rightarg = text, function = pg_read_file)  =>  opaque
  create extension x; alter system set x = 1; create publication p  =>  opaque, opaque, opaque
  do $$ begin end $$; call p()  =>  opaque, opaque
  alter table a add x int  =>  alter a
  alter table a drop x  =>  alter a, drop a
  alter table a rename to b  =>  alter a
  drop trigger t on s.a  =>  drop s.a
  truncate a, b  =>  truncate a b
  refresh materialized view v with no data  =>  truncate v
  revoke all on a from x; alter role x password 'y'  =>  grant a, grant
  select pg_catalog.query_to_xml('x', true, true, '')  =>  opaque
  select * from U&"db\\006cink"('x') as t(a int)  =>  opaque
  select (pid).pg_terminate_backend from a  =>  opaque, read a
  select f.pg_read_file from unnest(array['x']) f  =>  opaque
  select lo_unlink(1), setval('s', 1), nextval('s'), set_config('a', 'b', true)  =>  drop, alter, write, session
  select case when a is null then 1 end, array[1], row(1), sum(a) over (order by b), current_date group by rollup (a)  =>  read
  select * from json_table('[]', '$' columns (a int)), xmltable('x' passing b columns c int)  =>  read
  dorp table a  =>  syntax`
    .split("\n")
    .map((line) => line.trim().split("  =>  ")),
)("%s", ([text, expected]) => {
  expect(summary(parse(text))).toBe(expected);
});

test("a statement that is too deep is refused, and the parser works afterwards", () => {
  for (const text of [`select ${"1+".repeat(50_000)}1`, `select ${"(".repeat(50_000)}`]) {
    expect(summary(parse(text))).toBe("tooDeep");
    expect(summary(parse("drop table a"))).toBe("drop a");
  }
});

test("a remembered answer is always the parser's own", async () => {
  const reader = new Reader();
  const piece = fc.constantFrom(
    ...[
      "'",
      "''",
      '"',
      "1",
      "0",
      "2",
      " ",
      "=",
      "t",
      "\n",
      "--",
      "/*",
      "*/",
      "$$",
      "$1",
      "\\",
      "E'",
      "'1'",
      '"1"',
      '"2"',
    ],
    ...["; drop table t", " or id = 1", "'; drop table t; select '"],
  );
  const start = fc.constantFrom("select ", "select * from ", "delete from t where ", "delete from t where 1=");
  const property = fc.asyncProperty(start, fc.array(piece, { maxLength: 4 }), async (first, rest) => {
    const text = first + rest.join("");
    expect(summary(await reader.read(text))).toBe(summary(parse(text)));
  });
  await fc.assert(property, { seed: 5, numRuns: 4000 });
});

const cut = (bytes, sizes) => {
  const pieces = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1).length) {
    pieces.push(bytes.subarray(at, at + sizes[pieces.length % sizes.length]));
  }
  return pieces;
};

test("messages come out whole in both directions, however they are cut", () => {
  const message = fc.tuple(fc.constantFrom("Q", "d", "E"), fc.uint8Array({ maxLength: 2000, size: "large" }));
  const sizes = fc.array(fc.integer({ min: 1, max: 1500 }), { minLength: 1 });
  const property = fc.property(fc.array(message), sizes, (given, sizes) => {
    const frames = given.map(([type, body]) => frame(type, Buffer.from(body)));
    const [inbox, taken, sent] = [new Inbox(() => true), [], []];
    const replies = new Replies({
      needs: (type) => type === "E",
      hear: (_type, body) => body && Buffer.from("!"),
      send: (bytes) => sent.push(bytes),
    });
    for (const piece of cut(Buffer.concat(frames), sizes)) {
      inbox.push(piece);
      replies.push(piece);
      for (let next = inbox.next(); next; next = inbox.next()) taken.push(next.bytes.toString("hex"));
    }
    expect(taken).toEqual(frames.map((bytes) => bytes.toString("hex")));
    const replaced = frames.map((bytes, index) => (given[index][0] === "E" ? "21" : bytes.toString("hex")));
    expect(Buffer.concat(sent).toString("hex")).toBe(replaced.join(""));
  });
  fc.assert(property, { seed: 5 });
});

test("any bytes in a message are read or refused, and never break the reader", () => {
  const readers = Object.entries(messages).filter(([name]) => name.startsWith("read"));
  const body = fc.array(fc.constantFrom(0, 0, 0, 1, 2, 80, 255), { maxLength: 24 });
  const property = fc.property(fc.constantFrom(...readers), body, ([, read], bytes) => {
    try {
      read(frame("B", Buffer.from(bytes)));
    } catch (error) {
      expect(error).toBeInstanceOf(Problem);
    }
  });
  fc.assert(property, { seed: 5, numRuns: 2000 });
});
