/** TOML, in which some MCP clients keep their settings. */
import { parse, TomlError } from "smol-toml";
import { MOST_DEPTH, tooDeep } from "../limits.ts";
import { Unreadable } from "../model.ts";
import { lineFinder, Node, type Parsed } from "./tree.ts";

/** How far ahead a value's spelling is looked for. */
const WINDOW = 4096;

export function parseToml(text: string, file: string): Parsed {
  const lineOf = lineFinder(text);
  let cursor = 0;
  // The library keeps no positions, but it keeps the order.
  const find = (spelling: string) => {
    cursor += Math.max(0, text.slice(cursor, cursor + WINDOW).indexOf(spelling));
    return { file, line: lineOf(cursor) };
  };
  const convert = (value: unknown, key: string, depth: number): Node => {
    const at = find(key);
    if (depth > MOST_DEPTH) throw tooDeep(at);
    if (typeof value !== "object" || !value) return new Node(find(String(value)), String(value));
    if (Array.isArray(value))
      return new Node(
        at,
        value.map((item) => convert(item, "", depth + 1)),
      );
    return new Node(at, new Map(Object.entries(value).map(([name, inner]) => [name, convert(inner, name, depth + 1)])));
  };
  try {
    return { documents: [convert(parse(text, { maxDepth: MOST_DEPTH }), "", 0)] };
  } catch (error) {
    throw error instanceof TomlError ? new Unreadable("not valid TOML", { file, line: error.line }) : error;
  }
}
