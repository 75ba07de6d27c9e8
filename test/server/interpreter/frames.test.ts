import fc from "fast-check";
import { expect, test } from "vitest";
import { Allowance } from "../../../src/server/allowance.ts";
import { FrameReader, Violation } from "../../../src/server/interpreter/frames.ts";

const MARK = "0123456789abcdef01234567";
const frame = (piece, first = true, last = true) => `\0${MARK}${first ? "<" : "+"}${piece}${last ? ">" : "+"}\n`;
const unshared = () => new FrameReader(MARK, new Allowance(Infinity));
const read = (text, reader = unshared()) => [...reader.read(Buffer.from(text))];

test("text and messages come apart, wherever the stream is cut and whatever lands between frames", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "é", "😀", "\n", "\0", "\x00012", ">") });
  const part = fc.tuple(text, text, fc.integer(), fc.nat(20));
  const check = (parts, size) => {
    const written = parts.map(([before, between, count, cut]) => {
      const json = JSON.stringify({ type: "begin", count });
      return before + frame(json.slice(0, cut), true, false) + between + frame(json.slice(cut), false);
    });
    const bytes = Buffer.from(written.join(""));
    const reader = unshared();
    let seen = "";
    for (let at = 0; at < bytes.length; at += size) {
      for (const piece of reader.read(bytes.subarray(at, at + size))) seen += piece.text ?? `[${piece.count}]`;
    }
    expect(seen).toBe(parts.map(([before, between, count]) => `${before}${between}[${count}]`).join(""));
  };
  fc.assert(fc.property(fc.array(part), fc.integer({ min: 1, max: 99 }), check), { seed: 1, numRuns: 50 });
});

test("another cell's frame is only text, and a message that was cut short is dropped", () => {
  const other = frame('{"type":"end"}').replace("0123", "9999");
  expect(read(other)).toEqual([{ type: "text", text: other }]);
  expect(read(frame('{"ty', true, false) + frame('{"type":"end"}'))).toEqual([{ type: "end" }]);
});

test("readers share an allowance, which a message holds until it is read or its cell has ended", () => {
  const allowance = new Allowance(4096);
  const [one, other] = [new FrameReader(MARK, allowance), new FrameReader(MARK, allowance)];
  const [half, rest] = [frame('{"type"', true, false), frame(':"end"}', false)];
  expect(read(half + rest + half + rest + half, one)).toHaveLength(2);
  expect(read(frame('{"type":"end"}'), other)).toHaveLength(1);
  expect(() => read(half, other)).toThrow("too many large results");
  one.close();
  expect([read(half, one), read(half + rest, other)]).toEqual([[], [{ type: "end" }]]);
});

test.each([
  ["is not ASCII", frame('{"type":"error","name":"é","value":"","traceback":""}')],
  ["is not JSON", frame("{")],
  ["has an unknown type", frame('{"type":"stdout","text":""}')],
  ["has no end to its frame", `\0${MARK}<${"x".repeat(5000)}`],
  ["has no end to its pieces", frame("x", false, false).repeat(5000)],
  [
    "has too many values",
    frame('{"type":"result","main":true,"formats":{"json":[', true, false) +
      frame("[],".repeat(1000), false, false).repeat(600) +
      frame("0]}}", false),
  ],
])("a message that %s is refused", (_, text) => {
  expect(() => read(text)).toThrow(Violation);
});
