/** PostgreSQL's framing in both directions, the fields of a client's messages, and its start-up packet. */
import fc from "fast-check";
import { expect } from "vitest";
import { Inbox } from "../../src/authorization/postgres/inbox.ts";
import * as messages from "../../src/authorization/postgres/messages.ts";
import { Problem } from "../../src/authorization/postgres/problem.ts";
import { Replies } from "../../src/authorization/postgres/replies.ts";
import { readStartup, writeStartup } from "../../src/credentials/postgres/startup.ts";
import { frame, int32 } from "../../src/postgres-wire.ts";
import { chunking, damaged, fuzz, piecesOf, someBytes, WHOLE } from "./support.ts";

const joined = (...parts) => fc.tuple(...parts).map((all) => Buffer.concat(all));
const several = (part) => fc.array(part, { maxLength: 4 }).map((all) => Buffer.concat(all));
const int16 = (value) => int32(value).subarray(2);
const counted = (item) =>
  fc.array(item, { maxLength: 2 }).map((items) => Buffer.concat([int16(items.length), ...items]));
const string = (...choices) => fc.constantFrom(...choices).map((text) => Buffer.from(`${text}\0`));
const [name, sql] = [string("", "", "a", "n".repeat(64)), string("select 1", "é\ufffd")];
const [small, number] = [fc.nat(1).map(int16), fc.nat(9).map(int32)];
const value = fc.oneof(
  fc.constant(int32(-1)),
  someBytes(5).map((it) => Buffer.concat([int32(it.length), it])),
);
const subject = joined(
  fc.constantFrom("S", "P").map((kind) => Buffer.from(kind)),
  name,
);

/** By type: how its body is made, and how it is read. */
const CLIENT = {
  Q: [sql, messages.readQuery],
  P: [joined(name, sql, counted(number)), messages.readParse],
  B: [joined(name, name, counted(small), counted(value), counted(small)), messages.readBind],
  F: [joined(number, counted(small), counted(value), small), messages.readCall],
  E: [joined(name, number), messages.readExecute],
  D: [subject, messages.readSubject],
  C: [subject, messages.readSubject],
  S: [joined()],
  d: [fc.oneof(someBytes(9), fc.constant(Buffer.alloc(10_001)))],
};
const framed = (type, body) => body.map((bytes) => frame(type, bytes));
const message = fc.oneof(
  ...Object.entries(CLIENT).flatMap(([type, [body]]) => [framed(type, body), framed(type, damaged(body))]),
);

/** Gives what `read` gives, or its refusal, which must be one that a client can be told. */
function orProblem(read) {
  try {
    return read();
  } catch (error) {
    if (error instanceof Problem) return error;
    throw error;
  }
}

function taken(bytes, sizes) {
  const [inbox, all] = [new Inbox(() => false), []];
  const fatal = orProblem(() => {
    for (const piece of piecesOf(bytes, sizes)) {
      inbox.push(piece);
      for (let next = inbox.next(); next; next = inbox.next()) all.push(next);
      // With no room, only a small message may wait.
      if (inbox.reserved > 10_001) throw new Error(`it holds ${inbox.reserved} bytes`);
    }
  });
  return {
    all,
    shown: all.map((it) => [it.type, it.bytes.toString("hex"), it.problem?.message]),
    fatal: fatal?.message,
  };
}

const CLIENTS = { runs: 400, outcomes: ["read", "refused", "fatal"] };

fuzz("PostgreSQL clients: cut where the server would cut, and read exactly or refused", CLIENTS, () => [
  damaged(several(message)),
  chunking,
  (bytes, sizes) => {
    const { all, ...whole } = taken(bytes, WHOLE);
    const { shown, fatal } = taken(bytes, sizes);
    expect({ shown, fatal }).toEqual(whole);
    let [at, outcome] = [0, all.length > 0 ? "read" : "nothing"];
    for (const { type, bytes: own, problem } of all) {
      const end = at + 1 + bytes.readInt32BE(at + 1);
      expect(problem !== undefined || own.equals(bytes.subarray(at, end))).toBe(true);
      at = end;
      const read = CLIENT[type]?.[1];
      if (problem || (read && orProblem(() => read(own)) instanceof Problem)) outcome = "refused";
      else if (read) {
        // No byte of a message goes unread.
        for (const other of [own.subarray(0, -1), Buffer.concat([own, Buffer.of(0)])]) {
          expect(orProblem(() => read(other))).toBeInstanceOf(Problem);
        }
        if ("BF".includes(type)) expect(messages.showValues(own)).toMatch(/^(?:\$\d+ = [^\n]+(?:\n|$))*$/);
      }
    }
    return fatal ? "fatal" : outcome;
  },
]);

const reply = fc.oneof(...["D", "Z", "E"].map((type) => framed(type, someBytes(12))));
const REPLACEMENT = frame("E", "ours");

/** What the client should get, message by message: `Z` is read, and `E` is replaced. */
function expected(bytes) {
  const sent = [];
  for (let at = 0, end; at + 5 <= bytes.length; at = end) {
    const type = bytes.toString("latin1", at, at + 1);
    end = at + 1 + bytes.readInt32BE(at + 1);
    if (end < at + 5) return undefined;
    const isRead = "ZE".includes(type) && end - at <= 16_384;
    if (isRead && end > bytes.length) break;
    sent.push(isRead && type === "E" ? REPLACEMENT : bytes.subarray(at, end));
  }
  return Buffer.concat(sent);
}

fuzz("PostgreSQL servers: passed on as a plain reading would", { runs: 600, outcomes: ["passed", "refused"] }, () => [
  damaged(several(reply)),
  chunking,
  (bytes, sizes) => {
    const sent = [];
    const replies = new Replies({
      needs: (type) => "ZE".includes(type),
      hear: (type) => (type === "E" ? REPLACEMENT : undefined),
      send: (piece) => sent.push(piece),
    });
    const feed = () => piecesOf(bytes, sizes).map((piece) => replies.push(piece));
    const wanted = expected(bytes);
    if (!wanted) {
      expect(feed).toThrow("does not speak PostgreSQL");
      return "refused";
    }
    feed();
    expect(Buffer.concat(sent).toString("hex")).toBe(wanted.toString("hex"));
    return "passed";
  },
]);

const setting = joined(
  string("user", "database", "replication", "options", "_pq_.a", "\ufeffuser"),
  string("", "app", "app", "off", "root", "é".repeat(32)),
);
const packet = joined(fc.constant(int32(3 << 16)), several(setting), string(""));

fuzz(
  "PostgreSQL logins: the server sees one user and one database, ours",
  { runs: 600, outcomes: ["sent", "refused"] },
  () => [
    // A shorter one is refused by its length.
    damaged(packet).filter((bytes) => bytes.length >= 4),
    (bytes) => {
      let startup;
      try {
        ({ startup } = writeStartup(readStartup(bytes), "agent", "app"));
      } catch (error) {
        expect([error.name, error.code]).toEqual(["Error", undefined]);
        return "refused";
      }
      const words = startup.toString("latin1", 8).split("\0");
      expect([startup.readInt32BE(), words.splice(-2), words.length % 2]).toEqual([startup.length, ["", ""], 0]);
      const given = (key) => words.filter((_, at) => at % 2 && words[at - 1] === key);
      expect(["user", "database", "replication", ""].map(given)).toEqual([["agent"], ["app"], [], []]);
      return "sent";
    },
  ],
);
