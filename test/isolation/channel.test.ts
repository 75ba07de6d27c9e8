import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Channel } from "../../src/isolation/channel.ts";
import { EMPTY, encodeFrame, Frame, frameReader, LARGEST_CHUNK, numbers, WINDOW } from "../../src/isolation/frames.ts";
import { createProcess } from "../../src/isolation/process.ts";

const SEEDED = { seed: 20_261_229, numRuns: 300 };

test("frames come out as they went in, however the bytes are split", () => {
  const frame = fc.tuple(fc.nat(9), fc.nat(), fc.uint8Array({ maxLength: 40 }).map(Buffer.from));
  fc.assert(
    fc.property(fc.array(frame), fc.infiniteStream(fc.integer({ min: 1, max: 60 })), (frames, sizes) => {
      const read = [];
      const feed = frameReader(40, (...fields) => read.push(fields));
      let bytes = Buffer.concat(frames.map((fields) => encodeFrame(...fields)));
      for (const size of sizes) {
        if (bytes.length === 0) break;
        feed(bytes.subarray(0, size));
        bytes = bytes.subarray(size);
      }
      expect(read).toEqual(frames);
    }),
    SEEDED,
  );
});

/** Plays a guest with one process, whose output nobody reads. */
function play(bytes: Buffer) {
  const fromGuest = new PassThrough();
  const violations = [];
  const channel = new Channel(fromGuest, new PassThrough(), {
    ready() {},
    full() {},
    violation: (reason) => violations.push(reason),
  });
  const child = createProcess(channel.prepare({ argv: ["x"], cwd: "/", env: {} }));
  fromGuest.emit("data", bytes);
  return { violations, child };
}

const chunks = (count) => Buffer.concat(Array(count).fill(encodeFrame(Frame.output, 1, Buffer.alloc(LARGEST_CHUNK))));

test("a guest that keeps to the protocol is heard", async () => {
  const { violations, child } = play(
    Buffer.concat([chunks(WINDOW / LARGEST_CHUNK), encodeFrame(Frame.exit, 1, numbers(3))]),
  );
  expect([violations, child.stdout.readableLength, await child.exited]).toEqual([[], WINDOW, 3]);
});

test.each([
  ["an oversized frame, before its body comes", numbers(Frame.output, 1, LARGEST_CHUNK + 1)],
  ["output beyond its credit", chunks(WINDOW / LARGEST_CHUNK + 1)],
  ["credit that it was never owed", encodeFrame(Frame.credit, 1, numbers(Frame.input, 1))],
  ["a frame for no process", encodeFrame(Frame.output, 2, EMPTY)],
  ["a frame that only we may send", encodeFrame(Frame.spawn, 1, EMPTY)],
  ["an exit without a code", encodeFrame(Frame.exit, 1, EMPTY)],
  ["an impossible exit code", encodeFrame(Frame.exit, 1, numbers(256))],
])("a guest is cut off for %s", (_name, bytes) => {
  expect(play(bytes).violations).toHaveLength(1);
});

test("no frames from a guest can throw into the supervisor", () => {
  const frame = fc.tuple(fc.nat(10), fc.nat(2), fc.uint8Array({ maxLength: 9 }).map(Buffer.from));
  fc.assert(
    fc.property(
      fc.array(frame),
      (frames) => play(Buffer.concat(frames.map((fields) => encodeFrame(...fields)))).violations.length <= 1,
    ),
    SEEDED,
  );
});
