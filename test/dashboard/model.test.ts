import fc from "fast-check";
import { expect, test } from "vitest";
import { diffView, stepsOf } from "../../src/dashboard/present.ts";
import { Tree } from "../../web/events/model.ts";

const ALL = { query: "", type: "", notable: false };

function treeOf(links) {
  const tree = new Tree();
  for (const [seq, parent] of links) tree.add({ seq, parent, time: "", type: "exec", text: `n${seq}.` });
  return tree;
}

test("however a log's links are damaged, each event shows once, and a match comes with all that led to it", () => {
  const links = fc.array(fc.tuple(fc.nat(12), fc.nat(12)), { maxLength: 30 });
  fc.assert(
    fc.property(links, fc.nat(12), (given, wanted) => {
      const tree = treeOf(given);
      const shown = (filter) => tree.lines(filter, new Set()).lines.map(({ node }) => node.index);
      expect(shown(ALL).sort((a, b) => a - b)).toEqual([...given.keys()]);
      const chainOf = (node) => (node ? [node.index, ...chainOf(node.parent)] : []);
      const expected = tree.nodes.filter(({ row }) => row.seq === wanted).flatMap(chainOf);
      expect(new Set(shown({ ...ALL, query: `n${wanted}.` }))).toEqual(new Set(expected));
    }),
    { seed: 6 },
  );
});

test("a chain that is 100,000 deep is laid out, and is sent with its middle left out", () => {
  const tree = treeOf(Array.from({ length: 100_000 }, (_, n) => [n + 1, n]));
  expect(tree.lines({ ...ALL, query: "n100000." }, new Set()).lines).toHaveLength(100_000);
  const steps = stepsOf(tree.nodes.map(({ row }) => row));
  expect([steps.length, steps[0].seq, steps[10].skipped, steps.at(-1).seq]).toEqual([50, 1, 99_950, 100_000]);
});

test("a patch that is cut says so, whether it has many lines or one long one", () => {
  const patches = ["+a\n", "+a\n".repeat(1e5), `+${"a".repeat(1e7)}\n`].map((lines) => `@@ -0,0 +1 @@\n${lines}`);
  const { files } = diffView({ changes: patches.map((patch) => ({ path: "a", patch })) }, false);
  expect(files.map(({ cut, added, patch }) => [cut, added, patch.length <= 100_000])).toEqual([
    [undefined, 1, true],
    [true, 1e5, true],
    [true, 1, true],
  ]);
});
