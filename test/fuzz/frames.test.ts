/** The frames of the server's own API: a tree, which either side may send, and a client's half of a session. */
import { isUtf8 } from "node:buffer";
import { lstatSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import fc from "fast-check";
import { expect } from "vitest";
import { encode } from "../../src/bytes.ts";
import { framesOf, jsonFrame, Wire } from "../../src/client/wire/frames.ts";
import { entryFrame, receiveTree } from "../../src/client/wire/tree.ts";
import { CofferdamError } from "../../src/errors.ts";
import { encodeFrame, Frame, numbers, WINDOW } from "../../src/isolation/frames.ts";
import { createProcess } from "../../src/isolation/process.ts";
import { Relay } from "../../src/server/api/relay.ts";
import { directoryWith } from "../support/servers/program.ts";
import { chunking, damaged, fuzz, piecesOf, someBytes, WHOLE } from "./support.ts";

const LIMIT = 6000;
const joined = (part) => fc.array(part, { maxLength: 7 }).map((parts) => Buffer.concat(parts));
const arriving = (bytes, sizes) => framesOf(Readable.from(piecesOf(bytes, sizes)));
/** Any other error would be a 500, or a client's crash. */
const refusal = (error) => (error instanceof CofferdamError ? "refused" : Promise.reject(error));

const path = fc.oneof(
  { weight: 8, arbitrary: fc.constantFrom("a", "b", "é", "\udcff", "a/b", "a/canary") },
  fc.constantFrom("", ".", "..", "../canary", "a/../../out", "/out", "a\0", "\udcc3\udca9", "\ud800"),
);
const content = someBytes(20).map((bytes) => encodeFrame(Wire.content, 0, bytes));
const entry = fc.oneof(
  fc
    .tuple(path, fc.integer(), fc.double({ noNaN: true, noDefaultInfinity: true }), content)
    .map(([path, mode, modified, data]) => Buffer.concat([entryFrame({ path, kind: "file", mode, modified }), data])),
  path.map((path) => entryFrame({ path, kind: "directory", mode: 0 })),
  fc
    .tuple(path, fc.constantFrom("..", "../canary"))
    .map(([path, target]) => entryFrame({ path, kind: "symlink", target })),
);
const tree = joined(entry).map((entries) => Buffer.concat([entries, jsonFrame(Wire.end, {})]));

fuzz(
  "trees: the same however they arrive, below their top and within their limit",
  { runs: 300, outcomes: ["laid", "refused"] },
  () => {
    const outside = directoryWith({ canary: "alive" });
    const [top, canary] = [join(outside, "top"), join(outside, "canary")];
    const { ctimeMs } = lstatSync(canary);

    async function receive(bytes, sizes) {
      rmSync(top, { recursive: true, force: true });
      mkdirSync(top);
      const laid = [];
      const note = (_, place) => void laid.push(place);
      const outcome = await receiveTree(arriving(bytes, sizes), top, LIMIT, note).then(() => "laid", refusal);
      expect(laid.length * 1024).toBeLessThanOrEqual(LIMIT);
      // A name has one spelling.
      for (const place of laid) if (isUtf8(encode(place))) expect(`${encode(place)}`).toBe(place);
      rmSync(top, { recursive: true });
      expect([readdirSync(outside), readFileSync(canary, "utf8"), lstatSync(canary).ctimeMs]).toEqual([
        ["canary"],
        "alive",
        ctimeMs,
      ]);
      return { outcome, laid };
    }

    return [
      damaged(tree),
      chunking,
      async (bytes, sizes) => {
        const whole = await receive(bytes, WHOLE);
        expect(await receive(bytes, sizes)).toEqual(whole);
        return whole.outcome;
      },
    ];
  },
);

const word = fc.oneof(fc.nat(16), fc.constantFrom(WINDOW, 2 ** 32 - 1));
const request = fc.oneof(
  { weight: 3, arbitrary: someBytes(20).map((bytes) => [Frame.input, bytes]) },
  fc.tuple(
    fc.constant(Frame.signal),
    word.map((signal) => numbers(signal)),
  ),
  fc.tuple(
    fc.constantFrom(Frame.credit, Frame.resize),
    fc.tuple(word, word).map((pair) => numbers(...pair)),
  ),
  fc.tuple(fc.nat(15), someBytes(9)),
);
const SIZES = { [Frame.signal]: 4, [Frame.resize]: 8 };

fuzz(
  "sessions: a guest gets only input, signals and sizes, each well-formed",
  { runs: 400, outcomes: ["passed", "refused"] },
  () => [
    damaged(joined(request.map(([type, payload]) => encodeFrame(type, 1, payload)))),
    chunking,
    async (bytes, sizes) => {
      const sent = [];
      const child = createProcess(() => (type, payload) => void sent.push([type, payload.length]));
      const relay = new Relay(child, async () => {});
      const feed = async () => {
        for await (const { type, payload } of arriving(bytes, sizes)) relay.receive(type, payload);
      };
      const outcome = await feed().then(() => "passed", refusal);
      expect(sent.filter(([type, size]) => type !== Frame.input && SIZES[type] !== size)).toEqual([]);
      return outcome;
    },
  ],
);
