/** Matches a tool's arguments, whose meaning we do not know: a string may become a path, a URL or a shell command. */
import { posix } from "node:path";
import type { Argument } from "../../policy/authorization/index.ts";
import { glob, segmentsMatch } from "../../policy/glob.ts";
import { fold, type Reading } from "./names.ts";

const URL_PATTERN = /^[a-z][a-z\d+.-]*:\/\/[^\s/]\S*$/i;
/** What ends a command, starts another, redirects or expands, in some shell. */
const SHELL_CONTROL = /[;&|$`()<>{}\\\p{Cc}\p{Zl}\p{Zp}]/gu;

/** Words of a text, or items of a list. A refusal takes more for a match: searching them would stall the supervisor. */
const MOST_SEARCHED = 10_000;

const globSegments = (pattern: string[], segments: string[]) => segmentsMatch(pattern, segments, glob);
const isPath = (pattern: string) => pattern.includes("/") && !/\s/.test(pattern);
const unescaped = (text: string) =>
  text.replace(/%(?:25)*(2e|2f|5c)/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));

function segmentsOf(path: string): string[] {
  return posix
    .normalize(path)
    .split("/")
    .filter((segment, index) => segment !== "." && (segment !== "" || index === 0));
}

/** Whether a `..` is in it, even one that is quoted, escaped or left to a shell's wildcard. */
export function climbs(value: string): boolean {
  return unescaped(fold(value))
    .replace(/["']/g, "")
    .split(/[\s/\\=:,]/)
    .some((part) => /^(?:-\w+)?\.\.$/.test(part) || (part.startsWith(".") && /[*?[]/.test(part)));
}

function pathSurely(pattern: string, value: string): boolean {
  if (climbs(value) || /\p{Cc}/u.test(value) || value === "") return false;
  // A relative pattern, such as `*/notes.md`, stays below the directory that the tool works in.
  if (/^[/~]/.test(value) && value[0] !== pattern[0] && !pattern.startsWith("**")) return false;
  return globSegments(segmentsOf(pattern), segmentsOf(value));
}

function pathMight(pattern: string, value: string): boolean {
  const wanted = segmentsOf(fold(pattern).replace(/^(?:~\/|(?!\/))/, "**/"));
  const path = unescaped(fold(value))
    .replaceAll("\\", "/")
    .replace(/^file:(?:\/\/[^/]*)?|\0.*/gs, "");
  const segments = segmentsOf(path).filter((segment) => segment !== "..");
  if (path.startsWith("/")) return globSegments(wanted, segments);
  const fromHome = path.startsWith("~");
  const rest = segments.slice(fromHome ? 1 : 0);
  // Where a relative path starts is not known, so it may start in any directory that the pattern names.
  const starts = wanted[0] === "" ? wanted.keys() : [0];
  return [...starts].some((start) => globSegments(wanted.slice(start), rest));
}

function urlSurely(pattern: string, value: string): boolean {
  if (!URL_PATTERN.test(value) || /[\\\p{Cc}]/u.test(value) || !URL.canParse(value)) return false;
  const { protocol, username, password, host, pathname, search } = new URL(value);
  if (username || password || climbs(pathname)) return false;
  const wanted = pattern.split("/");
  const path = `${pathname}${pattern.includes("?") ? search : ""}`.split("/").slice(1);
  return globSegments(wanted.length > 3 ? wanted : [...wanted, ""], [protocol, "", host, ...path]);
}

/** Any scheme and port, and a host whose URL has no path stands for all of its paths. */
function urlMight(pattern: string, value: string): boolean {
  const [, , authority = "", ...path] = fold(pattern).replace(/\?.*/, "").split("/");
  return [value, `http://${value}`].some((text) => {
    if (!URL.canParse(text)) return false;
    const { hostname, pathname } = new URL(text);
    if (!glob(authority.replace(/:\d+$/, ""), fold(hostname).replace(/\.$/, ""))) return false;
    const decoded = pathname.replace(/%([2-7][\da-f])/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
    return path.length === 0 || pathMight(`/${path.join("/")}`, decoded || "/");
  });
}

function wordsOf(text: string): string[] {
  const unquoted = fold(text).replace(/\\\n|["'\\]/g, "");
  return unquoted
    .replace(SHELL_CONTROL, " ")
    .split(/[\s=]+/)
    .filter(Boolean);
}

/** The pattern's words occur in order, whatever stands before, between or after them, and in whichever directory. */
function commandMight(pattern: string, value: string): boolean {
  const wanted = wordsOf(pattern).filter((word) => word !== "*");
  // Of a pattern such as `*|*`, no word is left.
  if (wanted.length === 0) return false;
  const words = wordsOf(value);
  if (words.length > MOST_SEARCHED) return true;
  let next = 0;
  for (const word of words) {
    const piece = wanted[next] ?? "";
    const found =
      glob(piece, word) ||
      glob(`*/${piece}`, word) ||
      (URL_PATTERN.test(piece)
        ? urlMight(piece, word)
        : /^[/~.]/.test(word) && isPath(piece) && pathMight(piece, word));
    if (found && ++next === wanted.length) return true;
  }
  return false;
}

function plainSurely(pattern: string, value: string): boolean {
  if (pattern === "*" || pattern === value) return true;
  if (URL_PATTERN.test(pattern)) return urlSurely(pattern, value);
  // No star may stand for one of these, so the value has just those that the pattern spells out.
  if (value.match(SHELL_CONTROL)?.length !== pattern.match(SHELL_CONTROL)?.length || climbs(value)) return false;
  if (!isPath(pattern)) return glob(pattern, value) || pattern === `${value} *`;
  // A shell would run the first word, and look one without a slash up in PATH.
  const [program = ""] = value.split(/\s/, 1);
  if (pattern.startsWith("./") && !program.includes("/")) return false;
  return pathSurely(pattern, value) && pathSurely(pattern, program);
}

function plainMight(pattern: string, value: string): boolean {
  if (glob(fold(pattern), fold(value)) || commandMight(pattern, value)) return true;
  if (URL_PATTERN.test(pattern)) return urlMight(pattern, value);
  return isPath(pattern) && pathMight(pattern, value);
}

function valueMatches(wanted: Argument, value: unknown, reading: Reading): boolean {
  if (reading === "surely") {
    if (typeof wanted !== "string" && typeof wanted !== "object") return wanted === value;
    if (typeof value !== "string") return wanted === "*";
    if (typeof wanted === "string") return plainSurely(wanted, value);
    return "path" in wanted
      ? wanted.path.some((pattern) => pathSurely(pattern, value))
      : wanted.text.some((pattern) => glob(pattern, value));
  }
  if (valueMatches(wanted, value, "surely")) return true;
  const text = String(value);
  if (typeof wanted === "number") return Number(text) === wanted;
  // Receivers differ on what is true: "false" and "0" are both to some.
  if (typeof wanted === "boolean") return wanted ? Boolean(value) : !value || /^(?:false|0|no|off)$/.test(fold(text));
  if (typeof wanted === "string") return plainMight(wanted, text);
  return "path" in wanted
    ? wanted.path.some((pattern) => pathMight(pattern, text))
    : wanted.text.some((pattern) => glob(fold(pattern), fold(text)));
}

const isObject = (value: unknown): value is object => typeof value === "object" && value !== null;

/** What a dotted key leads to, through lists, and in every letter case: Go reads `Path` as `path`. */
export function valuesAt(holder: unknown, key: string, reading: Reading): unknown[] {
  if (Array.isArray(holder)) return holder.flatMap((item) => valuesAt(item, key, reading));
  const found = Object.entries(isObject(holder) ? holder : {}).flatMap(([name, value]) => {
    const folded = fold(name);
    if (fold(key) === folded) return [value];
    return fold(key).startsWith(`${folded}.`) ? valuesAt(value, key.slice(name.length + 1), reading) : [];
  });
  // A tool that does not know this spelling takes its default, which no grant has seen.
  const spelt = isObject(holder) && (Object.hasOwn(holder, key) || Object.hasOwn(holder, key.split(".")[0] ?? ""));
  return reading === "surely" && !(spelt && found.length > 0) ? [undefined] : found;
}

/** Everything inside a value, and a list also as the command line that it may be. */
function leavesOf(value: unknown): unknown[] {
  if (!isObject(value)) return [value];
  const leaves = Object.values(value).flatMap(leavesOf);
  return Array.isArray(value) ? [...leaves, value.filter((item) => !isObject(item)).join(" ")] : leaves;
}

export function inputMatches(wanted: Record<string, Argument[]> | undefined, input: object, reading: Reading): boolean {
  return Object.entries(wanted ?? {}).every(([key, patterns]) => {
    const fits = (value: unknown) => value !== undefined && patterns.some((one) => valueMatches(one, value, reading));
    const values = valuesAt(input, key, reading);
    if (reading === "might") {
      const leaves = values.flatMap(leavesOf);
      return leaves.length > MOST_SEARCHED || leaves.some(fits);
    }
    return values.every((value) => (Array.isArray(value) && value.length > 0 ? value.every(fits) : fits(value)));
  });
}
