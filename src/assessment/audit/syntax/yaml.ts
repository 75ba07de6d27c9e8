/** YAML as kubectl and Compose take it: merge keys, any tag, and many documents. */
import {
  Composer,
  type CST,
  isAlias,
  isMap,
  isScalar,
  isSeq,
  Lexer,
  type ParsedNode,
  Parser,
  type Scalar,
  type YAMLError,
} from "yaml";
import { Budget, MOST_DEPTH, MOST_VALUES, tooDeep, tooMany, weightOf } from "../limits.ts";
import { type Place, Unreadable } from "../model.ts";
import { lineFinder, Node, type Parsed } from "./tree.ts";

const MOST_FAULTS = 1000;
const MOST_REREAD = 2 * 1024 ** 2;
const NULL = /^(~|null|Null|NULL|)$/;

/** A node, with its size and depth once its aliases are written out. */
interface Measured {
  node: Node;
  size: number;
  depth: number;
}

/** The library recurses, and deep nesting can abort the process outright, so it is stopped between tokens. */
function* boundedTokens(text: string, placeOf: (offset: number) => Place): Generator<CST.Token> {
  const parser = new Parser();
  let [values, lines, faults] = [0, 0, 0];
  for (const lexeme of new Lexer().lex(text)) {
    if (parser.stack.length > MOST_DEPTH) throw tooDeep(placeOf(parser.offset));
    if (lexeme === "\n") lines++;
    else if (lexeme === "\x1f" || ",-?[{".includes(lexeme) || /^["'*&!]/.test(lexeme)) values++;
    if (Math.max(values, lines) > MOST_VALUES) throw tooMany(placeOf(parser.offset));
    if (lexeme.startsWith("#") && /[\x85\u2028\u2029]/.test(lexeme)) {
      throw new Unreadable(
        "a comment holds a line break that only some parsers see. Remove it",
        placeOf(parser.offset),
      );
    }
    for (const token of parser.next(lexeme)) {
      if (token.type === "error" && ++faults > MOST_FAULTS)
        throw new Unreadable("not valid YAML", placeOf(token.offset));
      yield token;
    }
  }
  yield* parser.end();
}

/** A line inside brackets or quotes that is indented too little for the specification. Its offset is in that line. */
class Outdented extends Unreadable {
  offset = 0;
}

/** The library's own message may quote the file. */
function faultOf({ code, message, pos }: YAMLError, text: string, at: Place): Unreadable {
  const problem = `not valid YAML (${code.toLowerCase().replaceAll("_", " ")})`;
  if (/^Flow \w+ in block collection/.test(message))
    return Object.assign(new Outdented(problem, at), { offset: pos[0] });
  if (/^Missing closing .quote/.test(message)) {
    const next = /\S/g;
    next.lastIndex = pos[0];
    return Object.assign(new Outdented(problem, at), { offset: next.exec(text)?.index ?? text.length });
  }
  if (/^```/m.test(text)) return new Unreadable(`${problem}. Remove the lines of backticks`, at);
  return new Unreadable(text.includes("\u00a0") ? `${problem}. Replace its no-break spaces` : problem, at);
}

/** Turns YAML's folded line breaks into a shell's continued lines. */
function scriptOf({ type, value }: Scalar<string>, source: string): string | undefined {
  if (type === "BLOCK_LITERAL") return `\n${value}`;
  if (type !== "BLOCK_FOLDED" && type !== "PLAIN") return undefined;
  let cursor = 0;
  const lines = source.split("\n").map((written, index) => {
    const line = index === 0 && type === "BLOCK_FOLDED" ? "" : written.trim();
    if (!line) return "";
    while (/\s/.test(value[cursor] ?? "")) cursor++;
    cursor += line.length;
    return value[cursor] === " " && !line.endsWith("\\") ? `${line} \\` : line;
  });
  return lines.join("\n");
}

function parseStrictly(text: string, file: string): Parsed {
  const lineOf = lineFinder(text);
  const placeOf = (offset: number) => ({ file, line: lineOf(offset) });
  const parsed: Parsed = { documents: [] };
  const budget = new Budget();
  const anchors = new Map<string, Measured>();
  // kubectl lets a merge key overwrite the keys above it. The specification, and Compose, do not.
  let mergeOverwrites = false;

  function scalar(source: Scalar.Parsed, at: Place): Node {
    const { tag, type, range } = source;
    const value = String(source.source);
    if (tag === "tag:yaml.org,2002:binary") return new Node(at, Buffer.from(value, "base64").toString());
    const node = new Node(at, type === "PLAIN" && NULL.test(value) ? undefined : value, tag);
    if (lineOf(range[1]) > at.line)
      node.script = scriptOf({ type, value } as Scalar<string>, text.slice(range[0], range[1]));
    return node;
  }

  function convert(source: ParsedNode | null, keyAt: Place, isItem = false): Measured {
    if (!source) return { node: new Node(keyAt), size: 1, depth: 0 };
    const own = placeOf(source.range[0]);
    if (isAlias(source)) {
      const target = anchors.get(source.source);
      if (!target) throw new Unreadable("an alias names no complete anchor above it", own);
      budget.spend(target.size, own);
      return target;
    }
    const at = isItem || (isScalar(source) && source.source) ? own : keyAt;
    let [size, depth] = [isScalar(source) ? weightOf(source.source) : 1, 0];
    budget.spend(size, at);
    const child = (inner: ParsedNode | null, place: Place, item = false) => {
      const measured = convert(inner, place, item);
      size += measured.size;
      depth = Math.max(depth, measured.depth + 1);
      if (depth > MOST_DEPTH) throw tooDeep(place);
      return measured.node;
    };
    let node: Node;
    if (isScalar(source)) node = scalar(source, at);
    else if (isSeq(source)) {
      node = new Node(
        at,
        source.items.map((item) => child(item, at, true)),
        source.tag,
      );
    } else {
      const entries = new Map<string, Node>();
      const stated = new Set<string>();
      for (const pair of source.items) {
        const key = convert(pair.key, at, true).node;
        if (typeof key.value === "object") throw new Unreadable("a key is not text", key.at);
        const value = child(pair.value, key.at);
        if (stated.has(key.text)) parsed.repeatedKey ??= key.at;
        stated.add(key.text);
        if (key.text !== "<<") entries.set(key.text, value);
        else {
          for (const [name, merged] of value.oneOrMore.toReversed().flatMap((map) => [...map.entries])) {
            if (mergeOverwrites || !stated.has(name)) entries.set(name, merged);
          }
        }
      }
      node = new Node(at, entries, source.tag);
    }
    if (source.anchor) anchors.set(source.anchor, { node, size, depth });
    return { node, size, depth };
  }

  // The library's own search for repeated keys is quadratic.
  const composer = new Composer({ schema: "failsafe", uniqueKeys: false, merge: false, resolveKnownTags: false });
  for (const { contents, errors } of composer.compose(boundedTokens(text, placeOf))) {
    const [error] = errors;
    if (error) throw faultOf(error, text, placeOf(error.pos[0]));
    mergeOverwrites = isMap(contents) && contents.has("kind");
    const { node } = convert(contents, placeOf(0), true);
    if (node.exists) parsed.documents.push(node);
  }
  return parsed;
}

/** Go's parsers let brackets and quotes go on at any indentation, where it means nothing. So such lines are indented. */
export function parseYaml(written: string, file: string): Parsed {
  let first: unknown;
  for (let text = written, reread = 0, last = -1; reread <= MOST_REREAD; reread += text.length + 1024) {
    try {
      return parseStrictly(text, file);
    } catch (error) {
      first ??= error;
      if (!(error instanceof Outdented) || error.offset >= text.length) break;
      const start = text.lastIndexOf("\n", error.offset) + 1;
      if (start <= last || /^(---|\.\.\.)/.test(text.slice(start, start + 3))) break;
      [text, last] = [text.slice(0, start) + " ".repeat(MOST_DEPTH) + text.slice(start), start];
    }
  }
  throw first;
}
