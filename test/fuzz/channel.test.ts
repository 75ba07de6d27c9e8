/** The host's side of what a guest sends: the channel, and the recorder's records. */
import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect } from "vitest";
import { Channel } from "../../src/isolation/channel.ts";
import { encodeFrame, Frame, numbers } from "../../src/isolation/frames.ts";
import { Records } from "../../src/isolation/records.ts";
import { chunking, damaged, fuzz, piecesOf, someBytes, WHOLE } from "./support.ts";

const joined = (part) => fc.array(part, { maxLength: 8 }).map((parts) => Buffer.concat(parts));
const frameOf = (type, id, payload) => fc.tuple(type, id, payload).map((fields) => encodeFrame(...fields));
const id = fc.constantFrom(1, 2);
const frames = joined(
  fc.oneof(
    { weight: 6, arbitrary: frameOf(fc.constantFrom(Frame.output, Frame.errors), id, someBytes(20)) },
    frameOf(
      fc.constant(Frame.credit),
      id,
      fc.nat(12).map((size) => numbers(Frame.input, size)),
    ),
    frameOf(
      fc.constant(Frame.exit),
      id,
      fc.nat(256).map((code) => numbers(code)),
    ),
    frameOf(fc.constantFrom(Frame.ready, Frame.full, Frame.hold, Frame.label), id, someBytes(4)),
    frameOf(fc.nat(15), fc.nat(3), someBytes(9)),
  ),
);

/** All that comes of a guest's bytes, with two processes that have each been sent ten bytes. */
function heard(bytes, sizes) {
  const [fromGuest, events] = [new PassThrough(), []];
  const channel = new Channel(fromGuest, new PassThrough(), {
    ready: () => events.push(["ready"]),
    full: () => events.push(["full"]),
    violation: (reason) => events.push(["violation", reason]),
  });
  for (const label of [undefined, "kept"]) {
    const start = channel.prepare({ argv: ["x"], cwd: "/", env: {}, label });
    start((type, payload) => events.push([label, type, payload.toString("hex")]))(Frame.input, Buffer.alloc(10));
  }
  for (const piece of piecesOf(bytes, sizes)) fromGuest.emit("data", piece);
  return events;
}

/** A violation is the last that is heard, and is in our own words. */
function outcomeOf(events) {
  const at = events.findIndex(([kind]) => kind === "violation");
  if (at < 0) return events.length > 0 ? "heard" : "silent";
  expect(at).toBe(events.length - 1);
  expect(events[at][1]).toMatch(/^(a frame|a malformed|a record|a stream) /);
  return "violation";
}

const BOTH = { runs: 400, outcomes: ["heard", "violation"] };

fuzz("channel: the same however it arrives, and nothing after an exit or a violation", BOTH, () => [
  damaged(frames),
  chunking,
  (bytes, sizes) => {
    const events = heard(bytes, WHOLE);
    expect(heard(bytes, sizes)).toEqual(events);
    for (const label of [undefined, "kept"]) {
      const types = events.filter((event) => event[0] === label).map(([, type]) => type);
      expect(types.slice(0, -1)).not.toContain(Frame.exit);
    }
    return outcomeOf(events);
  },
]);

const texts = fc.array(someBytes(6), { maxLength: 3 }).map((list) => list.flatMap((text) => [text, Buffer.of(0)]));
const payload = fc.tuple(fc.nat(), texts).map(([number, rest]) => Buffer.concat([numbers(1, 2, number), ...rest]));

fuzz("records: the same however they arrive, and nothing after a violation", BOTH, () => [
  damaged(joined(frameOf(fc.nat(10), fc.nat(), payload))),
  chunking,
  (bytes, sizes) => {
    const [whole, split] = [WHOLE, sizes].map((each) => {
      const [stream, events] = [new PassThrough(), []];
      const observe = (seen) => events.push(["seen", seen]);
      new Records(stream, { observe }, (reason) => events.push(["violation", reason]));
      for (const piece of piecesOf(bytes, each)) stream.emit("data", piece);
      return events;
    });
    expect(split).toEqual(whole);
    return outcomeOf(whole);
  },
]);
