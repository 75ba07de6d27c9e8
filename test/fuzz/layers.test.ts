/** Layers whose headers no tar program would write. test/state/images/unpack.test.ts has well-formed ones. */
import * as fs from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { unpack } from "../../src/state/images/unpack.ts";
import { directoryWith } from "../support/servers/program.ts";
import { damaged, fuzz } from "./support.ts";

/** No path is absolute and each has at most three parts, so even with no guard nothing could leave the scratch directory. */
const [MOST_ENTRIES, NESTING] = [5, 24];
const BUDGET = { bytes: 12_000, entries: 8 };

function entryOf({ name = "a", link = "", type, mode = "644", size, time = "1", body = "" }) {
  const block = Buffer.alloc(512 * (1 + Math.ceil(body.length / 512)));
  const fields = { 0: name, 100: mode, 124: size ?? body.length.toString(8), 136: time, 148: " ".repeat(8), 156: type };
  for (const [at, text] of Object.entries({ ...fields, 157: link, 257: "ustar\x0000" }))
    block.write(text, +at, "latin1");
  block.write(`${block.reduce((sum, byte) => sum + byte).toString(8)}\0`.padStart(7, "0"), 148);
  block.write(body, 512, "latin1");
  return block;
}

const mostly = (usual, odd) => fc.oneof({ weight: 8, arbitrary: fc.constant(usual) }, odd);
const part = fc.constantFrom(
  "a",
  "a",
  "a",
  "b",
  "b",
  "canary",
  ".wh.canary",
  ".wh.a",
  ".wh..wh..opq",
  "..",
  ".",
  "\xff",
);
const path = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
const odd = fc.constantFrom(
  "",
  "0",
  "1",
  "-1",
  "-1000",
  "z",
  "1001",
  "77777777777",
  "\xff".repeat(12),
  "\x80\x7f",
  "\x90",
);
const record = fc
  .tuple(
    fc.oneof(
      fc.tuple(fc.constantFrom("path", "linkpath"), path),
      fc.tuple(fc.constantFrom("size", "mtime", "__proto__", "GNU.sparse.size"), odd),
    ),
    mostly(undefined, odd),
  )
  .map(([[key, value], length]) => `${length ?? `${key}${value}`.length + 5} ${key}=${value}\n`);
const header = (type, body) =>
  fc.record({
    type,
    body,
    name: path,
    link: path,
    mode: fc.constantFrom("644", "0", "7777", "-1", "z"),
    size: mostly(undefined, odd),
    time: mostly(undefined, odd),
  });
const entry = fc.oneof(
  { weight: 3, arbitrary: header(fc.constantFrom("0", "0", "\0", "7"), fc.constantFrom("", "x", "x".repeat(3000))) },
  { weight: 4, arbitrary: header(fc.constantFrom(..."5552221346S"), mostly("", fc.constant("x"))) },
  header(
    fc.constantFrom("x", "g"),
    fc.array(record, { maxLength: 3 }).map((records) => records.join("")),
  ),
  header(fc.constantFrom("L", "K"), path),
);
const tar = fc
  .tuple(fc.array(entry, { maxLength: MOST_ENTRIES }), mostly(Infinity, fc.nat(3000)))
  .map(([entries, end]) => Buffer.concat([...entries.map(entryOf), Buffer.alloc(1024)]).subarray(0, end));

/** Each entry below a directory, through no link. */
function below(directory) {
  return fs.readdirSync(directory).flatMap((name) => {
    const place = join(directory, name);
    const status = fs.lstatSync(place);
    return [{ place, status }, ...(status.isDirectory() ? below(place) : [])];
  });
}

function scene() {
  const scratch = directoryWith();
  const outside = join(scratch, "d/".repeat(NESTING));
  const [root, file] = [join(outside, "root"), join(directoryWith(), "layer")];
  fs.mkdirSync(outside, { recursive: true });
  fs.writeFileSync(join(outside, "canary"), "alive");
  const around = () =>
    below(scratch).map(({ place, status }) => [place, status.mode, status.isFile() && status.ctimeMs]);
  const [before, descriptors] = [around(), fs.readdirSync("/proc/self/fd").length];

  /** Gives what the layer left in the root, or undefined if it was refused. */
  return async (bytes) => {
    fs.mkdirSync(root);
    fs.symlinkSync("..", join(root, "b"));
    fs.writeFileSync(file, bytes);
    const digest = await unpack(file, root, { ...BUDGET }).catch(() => undefined);
    const left = below(root);
    fs.rmSync(root, { recursive: true });
    expect(around()).toEqual(before);
    expect(left.length).toBeLessThanOrEqual(BUDGET.entries + 1);
    for (const { status } of left) {
      expect(status.mode & 0o6000).toBe(0);
      expect(status.isDirectory() || status.isSymbolicLink() || (status.isFile() && status.size <= BUDGET.bytes)).toBe(
        true,
      );
    }
    await expect
      .poll(() => fs.readdirSync("/proc/self/fd").length, { interval: 1, timeout: 20_000 })
      .toBeLessThanOrEqual(descriptors);
    return digest && [digest, left.map(({ place, status }) => [place, status.mode, status.isFile() && status.size])];
  };
}

const OPTIONS = { runs: 150, outcomes: ["unpacked", "refused"] };

fuzz("layers: each ends, within its root and its budget, and the same packed or not", OPTIONS, () => {
  const unpacked = scene();
  return [
    tar.chain((bytes) => fc.tuple(fc.constant(bytes), damaged(fc.constant(gzipSync(bytes, { level: 1 }))))),
    async ([bytes, packed]) => {
      const [plain, fromPacked] = [await unpacked(bytes), await unpacked(packed)];
      // Gzip's checksum lets no damage through, and an empty file is an empty archive.
      if (fromPacked && packed.length > 0) expect(fromPacked).toEqual(plain);
      return plain ? "unpacked" : "refused";
    },
  ];
});

test("a size in no known notation is refused, and not waited for", async () => {
  const layer = Buffer.concat([entryOf({ type: "0", size: "\x90" }), Buffer.alloc(1024)]);
  const unpacking = unpack(join(directoryWith({ layer }), "layer"), directoryWith(), { ...BUDGET });
  await expect(unpacking).rejects.toThrow("a has no valid size");
});
