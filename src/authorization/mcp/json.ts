/** Reads only such JSON as every parser reads alike, so that the gate decides on what the receiver will act on. */
import { createScanner } from "jsonc-parser";
import { formatSize } from "../../policy/units.ts";

export const MOST = { bytes: 16 * 1024 ** 2, depth: 100, tokens: 2_000_000 };
export const TOO_LARGE = `it is over ${formatSize(MOST.bytes)}`;

export type JsonObject = Record<string, unknown>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Go's decoder, among others, matches keys whatever their case, and takes `ſ` for `s` and the Kelvin sign for `k`. */
export const fold = (key: string) => key.toLowerCase().toUpperCase().toLowerCase();

/** Enough of a text to know it by, in a message or the log. */
export const quoted = (text: string) => JSON.stringify(text.length > 64 ? `${text.slice(0, 64)}…` : text);

/** A key of `object` that some receiver would take for one of `known`, though it is none of them. */
export function miscased(object: JsonObject, known: readonly string[]): string | undefined {
  const exact = new Set(known);
  const folded = new Set(known.map(fold));
  return Object.keys(object).find((key) => !exact.has(key) && folded.has(fold(key)));
}

/** Whether a parser with exact numbers would get more from this than a double's rounding. */
function isInexact(literal: string): boolean {
  const size = Math.abs(Number(literal));
  const mantissa = literal.replace(/e.*/i, "");
  const digits = /[1-9](?:\d*[1-9])?/.exec(mantissa.replace(".", ""))?.[0].length ?? 0;
  if (size === 0) return digits > 0;
  if (size <= Number.MAX_SAFE_INTEGER) return digits > 17;
  return size === Infinity || mantissa === literal || digits > 15;
}

function problemWithString(text: string): string | undefined {
  if (text.includes("\0")) return "a string holds a NUL, where some servers would end it";
  return /\p{Cs}/u.test(text) ? "a string holds half of a surrogate pair" : undefined;
}

/** It does not recurse, and runs before the parser has built anything. */
function findAmbiguity(text: string, exact: boolean): string | undefined {
  const scanner = createScanner(text, true);
  const open: (Set<string> | undefined)[] = [];
  let string = "";
  for (let count = 0; ; count++) {
    scanner.scan();
    const first = text[scanner.getTokenOffset()];
    if (first === undefined) return undefined;
    if (count > MOST.tokens) return `it has over ${MOST.tokens} tokens`;
    if (first === "{" || first === "[") {
      if (open.push(first === "{" ? new Set() : undefined) > MOST.depth) return `it is nested over ${MOST.depth} deep`;
    } else if (first === "}" || first === "]") open.pop();
    else if (first === '"') {
      string = scanner.getTokenValue();
      const problem = exact && problemWithString(string);
      if (problem) return problem;
    } else if (first === ":") {
      const key = exact ? fold(string) : string;
      if (open.at(-1)?.has(key)) return `the key ${quoted(string)} is repeated${exact ? ", in some letter case" : ""}`;
      if (exact && string === "__proto__") return "it has the key __proto__";
      open.at(-1)?.add(key);
    } else if (exact && /[-\d]/.test(first) && isInexact(scanner.getTokenValue())) {
      return `the number ${quoted(scanner.getTokenValue())} cannot be read exactly; send it as a string`;
    }
  }
}

/**
 * `exact` is for what rules decide on. The text that it gives means the same, and is one line by any reader's idea of a
 * line: Python's ends at a bare carriage return, which could start a second message within the first.
 */
export function readJson(
  input: Buffer | string,
  exact: boolean,
): { value: unknown; text: string } | { problem: string; malformed?: true } {
  if (Buffer.byteLength(input) > MOST.bytes) return { problem: TOO_LARGE };
  let text: string;
  try {
    text = typeof input === "string" ? input : new TextDecoder("utf-8", { fatal: true }).decode(input);
  } catch {
    return { problem: "it is not UTF-8", malformed: true };
  }
  // UTF-16 and UTF-32, which Python's parser would detect and read.
  if (text.includes("\0")) return { problem: "it is not UTF-8, or holds a NUL", malformed: true };
  const problem = findAmbiguity(text, exact);
  if (problem) return { problem };
  try {
    return { value: JSON.parse(text), text: oneLine(text) };
  } catch {
    return { problem: "it is not JSON", malformed: true };
  }
}

/** Of valid JSON, where the first two can only be space and the others only within a string. */
export function oneLine(json: string): string {
  return json
    .replace(/[\r\n]/g, " ")
    .replace(/[\x85\u2028\u2029]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** The same text for the same value, whatever the order of its keys. */
export function canonicalJson(value: unknown, indent?: number): string {
  const sorted = (object: JsonObject) =>
    Object.fromEntries(Object.entries(object).sort(([one], [other]) => (one < other ? -1 : 1)));
  return JSON.stringify(value, (_, inner) => (isObject(inner) ? sorted(inner) : inner), indent);
}
