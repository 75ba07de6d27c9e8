/** A sender chooses how its bytes are framed and split, which must not multiply the memory that they take here. */
import { PassThrough } from "node:stream";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { ResponseParser } from "../../src/egress/http/response-parser.ts";
import { Channel } from "../../src/isolation/channel.ts";
import { encodeFrame, Frame, LARGEST_CHUNK, numbers } from "../../src/isolation/frames.ts";
import { createProcess } from "../../src/isolation/process.ts";
import { collect } from "../../src/sandbox/programs/exec.ts";
import { latin1 } from "./support.ts";

/** The memory that these views keep alive. */
const pinnedBy = (views) => [...new Set(views.map((view) => view.buffer))].reduce((sum, it) => sum + it.byteLength, 0);

function guest() {
  const fromGuest = new PassThrough();
  const channel = new Channel(fromGuest, new PassThrough().resume(), { violation: expect.unreachable });
  const child = createProcess(channel.prepare({ argv: ["x"], cwd: "/", env: {} }));
  return { child, send: (...frames) => fromGuest.emit("data", Buffer.concat(frames)) };
}
const BYTE = encodeFrame(Frame.output, 1, Buffer.of(1));

test("a byte of output does not keep alive all that arrived with it", async () => {
  const { child, send } = guest();
  const kept = [];
  child.stdout.on("data", (chunk) => kept.push(chunk));
  child.stderr.destroy();
  await new Promise(setImmediate);
  for (let count = 0; count < 100; count++) send(BYTE, encodeFrame(Frame.errors, 1, Buffer.alloc(LARGEST_CHUNK)));
  expect(kept).toHaveLength(100);
  expect(pinnedBy(kept)).toBeLessThan(LARGEST_CHUNK);
});

test.each(["collected", "unread"])(
  "%s output that comes a byte at a time is not kept as an object for each",
  async (kind) => {
    setFlagsFromString("--expose-gc");
    const collectGarbage = runInNewContext("gc");
    const heap = () => collectGarbage() ?? process.memoryUsage().heapUsed;
    const { child, send } = guest();
    const result = kind === "collected" ? collect(() => child, {}) : undefined;
    await new Promise(setImmediate);
    const before = heap();
    for (let round = 0; round < 50; round++) {
      send(...Array(1000).fill(BYTE));
      await new Promise(setImmediate);
    }
    expect((heap() - before) / 50_000).toBeLessThan(40);
    send(encodeFrame(Frame.exit, 1, numbers(0)));
    expect((await (result ?? collect(() => child, {}))).stdout.equals(Buffer.alloc(50_000, 1))).toBe(true);
  },
);

test("a byte of a response's body does not keep alive the framing around it", () => {
  const parser = new ResponseParser("GET", 16_384);
  parser.feed(latin1("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"));
  const kept = Array.from({ length: 100 }, () => {
    parser.feed(latin1(`1;${"x".repeat(16_000)}\r\na\r\n`));
    return parser.takeBody();
  });
  expect(kept.join("")).toBe("a".repeat(100));
  expect(pinnedBy(kept)).toBeLessThan(16_000);
});
