import fc from "fast-check";
import { expect, test } from "vitest";
import { formatDuration, formatSize, parseDuration, parseSize } from "../../src/policy/units.ts";

test("a size counts in thousands only when it is spelled so", () => {
  const sizes = ["512MiB", "512Mi", "512m", "512MB", "1.5 GiB", "7", "7B"].map(parseSize);
  expect(sizes).toEqual([2 ** 29, 2 ** 29, 2 ** 29, 512e6, 1.5 * 2 ** 30, 7, 7]);
  for (const text of ["", "MiB", "-1GiB", "1,5GiB", "1e3", "2 gigs"]) expect(parseSize(text), text).toBeUndefined();
});

test("a duration needs its unit", () => {
  expect(["250ms", "30s", "1h30m", "1h 30m", "1.5d"].map(parseDuration)).toEqual([250, 3e4, 54e5, 54e5, 1296e5]);
  for (const text of ["", "30", "1h30", "-1s", "1M", "1:30"]) expect(parseDuration(text), text).toBeUndefined();
});

test("what is shown can be typed back, to the precision shown", () => {
  const roundTrip = fc.property(fc.maxSafeNat(), fc.nat(), (bytes, milliseconds) => {
    expect(Math.abs(parseSize(formatSize(bytes)) - bytes)).toBeLessThanOrEqual(bytes * 0.05);
    expect(Math.abs(parseDuration(formatDuration(milliseconds)) - milliseconds)).toBeLessThanOrEqual(500);
  });
  fc.assert(roundTrip, { seed: 1, numRuns: 500 });
});
