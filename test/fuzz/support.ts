/** Each target runs a fixed number of seeded inputs, or for `COFFERDAM_FUZZ_SECONDS` of CPU from `COFFERDAM_FUZZ_SEED`. */
import fc from "fast-check";
import { test } from "vitest";

export const SECONDS = Number(process.env.COFFERDAM_FUZZ_SECONDS ?? 0);
export const SEED = Number(process.env.COFFERDAM_FUZZ_SEED ?? 1);
export const TIMEOUT = (10 * SECONDS + 120) * 1000;
const HUNG_MS = 30_000;
/** The clock is read after so many inputs. */
const BATCH = 50;

const cpuSeconds = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;

export function announce(name, executions) {
  if (SECONDS) console.log(`fuzz ${name}: ${executions} executions, seed ${SEED}`);
}

/**
 * A test of one property. `prepare` gives the arbitraries and then the check, which names the outcome of each input.
 * Every one of `outcomes` must occur, so that a generator which gets nowhere cannot pass.
 */
export function fuzz(name, { runs, outcomes }, prepare) {
  test(name, { timeout: TIMEOUT }, async ({ expect }) => {
    const parts = await prepare();
    const check = parts.pop();
    const seen = new Set();
    const property = fc.asyncProperty(...parts, async (...input) => void seen.add(await check(...input)));
    const deadline = cpuSeconds() + SECONDS;
    let executions = 0;
    for (; executions < runs || cpuSeconds() < deadline; executions += Math.min(runs, BATCH)) {
      const seed = SEED * 1_000_003 + executions;
      await fc.assert(property, { seed, numRuns: Math.min(runs, BATCH), timeout: HUNG_MS });
    }
    announce(name.split(":")[0], executions);
    expect([...seen]).toEqual(expect.arrayContaining(outcomes));
  });
}

export const latin1 = (text) => Buffer.from(text, "latin1");
export const someBytes = (maxLength) => fc.uint8Array({ maxLength }).map((bytes) => Buffer.from(bytes));

const TELLING = ["\0", "\x01", "\x7f", "\x80", "\xff", "\r", "\n", " ", "0", "f", "-", "\0\0\0\0", "\xff\xff\xff\xff"];
const edit = fc.record({
  at: fc.noBias(fc.nat(1 << 20)),
  drop: fc.constantFrom("as many", "as many", 0, 1, 4, Infinity),
  put: fc.oneof(fc.constantFrom("", ...TELLING).map(latin1), someBytes(3)),
});

function applyEdit(bytes, { at, drop, put }) {
  const start = at % (bytes.length + 1);
  return Buffer.concat([
    bytes.subarray(0, start),
    put,
    bytes.subarray(start + (drop === "as many" ? put.length : drop)),
  ]);
}

/** Well-formed bytes, more often than not with a few of them changed, added or cut. */
export const damaged = (valid) =>
  fc.tuple(valid, fc.array(edit, { maxLength: 2 })).map(([bytes, edits]) => edits.reduce(applyEdit, bytes));

/** The sizes of the pieces in which bytes arrive, used in turn. */
export const chunking = fc.array(fc.oneof(fc.integer({ min: 1, max: 5 }), fc.integer({ min: 1, max: 200 })), {
  minLength: 1,
  maxLength: 4,
});
export const WHOLE = [Infinity];

export function piecesOf(bytes, sizes) {
  const pieces = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1).length) {
    pieces.push(bytes.subarray(at, at + sizes[pieces.length % sizes.length]));
  }
  return pieces;
}
