import fc from "fast-check";
import { expect, test } from "vitest";
import { FOLD, Folder } from "../../src/evidence/fold.ts";

const refusal = (target, more = {}) => ({ type: "dns", decision: "deny", target, reason: "no rule", ...more });

function flooded() {
  const folder = new Folder();
  for (let n = 0; n < 3 * FOLD.kinds; n++) folder.admits(refusal(`${n}.flood.test`));
  return folder;
}

test.each([
  ["type", refusal("x.flood.test", { type: "egress" })],
  ["reason", refusal("x.flood.test", { reason: "another" })],
  ["program", refusal("x.flood.test", { program: "/bin/other" })],
  ["domain", refusal("x.other.test")],
])("after a flood, an event of another %s is written at once", (_, event) => {
  const folder = flooded();
  expect([folder.admits(refusal("y.flood.test")), folder.admits(event)]).toEqual([false, true]);
});

test("the last of a flood are named at the period's end", () => {
  const folder = flooded();
  folder.admits(refusal("last.flood.test", { parent: 7 }));
  expect(folder.drain().at(-1)).toMatchObject({ target: "last.flood.test", parent: 7, count: 1 });
});

test("every event is written or counted", () => {
  const bursts = fc.array(fc.tuple(fc.constantFrom("dns", "file"), fc.nat(1500), fc.nat(3), fc.nat(2000)), {
    maxLength: 5,
  });
  fc.assert(
    fc.property(bursts, (list) => {
      const folder = new Folder();
      let left = 0;
      for (const [type, first, step, size] of list) {
        for (let n = 0; n < size; n++) if (!folder.admits(refusal(`${first + n * step}.test`, { type }))) left++;
      }
      expect(folder.drain().reduce((sum, { count }) => sum + count, 0)).toBe(left);
    }),
    { seed: 6, numRuns: 20 },
  );
});

test("a flood of large events that goes on writes less and less, and costs other types nothing", () => {
  const folder = new Folder();
  const burst = Array(FOLD.alike).fill({ type: "exec", argv: ["x".repeat(30_000)] });
  const written = Array.from({ length: 32 }, () => {
    folder.drain();
    return burst.filter((event) => folder.admits(event)).length;
  });
  expect([written[0], written.at(-1)]).toEqual([FOLD.alike, FOLD.alike / 2]);
  expect(Array.from({ length: FOLD.kinds }, (_, n) => folder.admits(refusal(`${n}.test`)))).not.toContain(false);
});
