import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";

const read = (url) => readFileSync(url, "utf8");
const PAGE = new URL("../docs/guarantees.md", import.meta.url);
const sections = read(PAGE)
  .split(/^## /m)
  .filter((text) => /^G\d/.test(text));

/** Whether an item of the page's lists, as `[file](link): title`, is a test that is there. */
function exists(item) {
  const [, link = "none", title = ""] = /^- \[.+?\]\((\S+\.test\.ts)\): (.+)$/.exec(item) ?? [];
  const file = new URL(link, PAGE);
  if (!existsSync(file)) return false;
  const declared = read(file).matchAll(/^ *(?:test|describe)(?:\.(?:each|for)\(.*?\))?\(\s*"(.+?)",/gms);
  return [...declared].some(([, name]) => name === title);
}

test("each of G1 to G10 names tests, and each of those exists", () => {
  expect(sections.map((text) => /^G\d+/.exec(text)[0])).toEqual(Array.from({ length: 10 }, (_, n) => `G${n + 1}`));
  for (const text of sections) {
    const items = text.match(/^- .*/gm) ?? [];
    expect(items).not.toEqual([]);
    expect(items.filter((item) => !exists(item))).toEqual([]);
    expect(items.filter((item) => exists(`${item}, renamed`))).toEqual([]);
  }
});
