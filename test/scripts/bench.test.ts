import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { partsOf, update } from "../../bench/page.mjs";
import { loadParts } from "../../bench/part.mjs";

const results = (name, ratio) => ({
  machine: "a machine",
  entries: [{ heading: "Work" }, { row: { name: "a | $&", figure: 1234.5, p95: 2000, rounds: 9, unit: "ms" } }],
  targets: [{ name, ratio, most: 1 }],
});

test("the benchmark replaces a part's own rows of the page, and keeps the others and the prose", () => {
  const empty = "Above\n<!-- targets -->\n<!-- end -->\nBetween\n<!-- part one -->\n<!-- end -->\nBelow\n";
  const both = update(update(empty, "two", results("second", 0.5)), "one", results("first", 2));
  expect(both).toContain("| first | 2.00× | at most 1× | **missed** | `one` |\n| second | 0.50× | at most 1× | met |");
  expect(both).toContain("| a \\| $& | 1,235 ms | 2,000 ms | 9 |");
  expect(both).toMatch(/^Above\n.*\nBetween\n.*\nBelow\n/s);

  const again = update(both, "one", results("first", 1));
  expect(again).toBe(both.replace("2.00× | at most 1× | **missed**", "1.00× | at most 1× | met"));

  const aligned = both.replace("`two` |", "`two`    |");
  expect(update(aligned, "one", results("first", 1))).toContain("| second | 0.50× |");
});

test("the page has a place for each part of the benchmark, and for no other", async () => {
  const page = readFileSync(new URL("../../docs/performance.md", import.meta.url), "utf8");
  expect(partsOf(page).sort()).toEqual(Object.keys(await loadParts()).sort());
});

test("the commands that must start fast carry only the parts of zod that they use", () => {
  // One use of its namespace as a value brings in all of it, and adds a third to every start.
  const hasAll = (name) =>
    readFileSync(new URL(`../../dist/${name}.bundle`, import.meta.url)).includes("/locales/de.js");
  expect(["run", "audit", "cli"].filter(hasAll)).toEqual(["cli"]);
});
