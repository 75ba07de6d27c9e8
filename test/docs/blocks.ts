/** The fenced blocks of the README and the manual. */
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { ROOT } from "../../scripts/lib/process.mjs";

const PAGES = ["README.md", ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`)];
const FENCED = /^( *)(```+|~~~+)(.*)\n([\s\S]*?)^ *\2 *$/gm;

export const BLOCKS = PAGES.filter((path) => path.endsWith(".md")).flatMap((path) => {
  const source = readFileSync(join(ROOT, path), "utf8");
  return [...source.matchAll(FENCED)].map(({ 1: indent, 3: language, 4: text, index }) => ({
    page: basename(path, ".md"),
    place: `${path}:${source.slice(0, index).split("\n").length}`,
    language: language.trim(),
    text: text.replace(new RegExp(`^${indent}`, "gm"), ""),
  }));
});

export const blocksWith = (page: string, text: string) =>
  BLOCKS.filter((block) => block.page === page && block.text.includes(text));
