/** Paths are byte strings here, one character for each byte, as HTTP parsers give them. */
import { piecesMatch, segmentsMatch } from "../glob.ts";

const PLAIN = /^(?:\/(?!\.)[\w.~!$&'()*+,;=:@-]*)+$/;
const UNRESERVED = /[\w.~-]/;

function escapeByte(character: string): string {
  return `%${character.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;
}

function unescapeBytes(text: string): string {
  return text.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}

function withoutDots(segments: string[]): string[] {
  const kept: string[] = [];
  for (const segment of segments) {
    if (segment === "..") kept.pop();
    else if (segment !== ".") kept.push(segment);
  }
  return kept;
}

/**
 * The normal form of RFC 3986, section 6.2.2: needless escapes decoded, the others in upper case, dot segments
 * resolved. Rules see this form and the upstream receives it. Undefined for what is no path.
 */
export function canonicalPath(raw: string): string | undefined {
  if (PLAIN.test(raw)) return raw;
  if (!raw.startsWith("/") || /[^!-~\x80-\xff]|[?#]|%(?![\da-f]{2})/i.test(raw)) return undefined;
  const segments = raw
    .replace(/%[\da-f]{2}|[^\w.~!$&'()*+,;=:@/[\]|^-]/gi, (text) => {
      const byte = unescapeBytes(text);
      return UNRESERVED.test(byte) ? byte : escapeByte(byte);
    })
    .split("/")
    .slice(1);
  if (/^\.\.?$/.test(segments.at(-1) ?? "")) segments.push("");
  return `/${withoutDots(segments).join("/")}`;
}

/** The pattern that matches this canonical path and no other: a star in it stays a star. */
export function literalPattern(path: string): string {
  return path.replaceAll("*", "%2A");
}

/** A segment's decoded text between its stars, or `**`. */
type Pattern = (string[] | "**")[];

function compile(segments: string[], decode: (text: string) => string): Pattern {
  return segments.map((segment) => (segment === "**" ? segment : segment.split("*").map(decode)));
}

function segmentFits(pieces: string[], text: string): boolean {
  if (!piecesMatch(pieces, text)) return false;
  // A star stays within its segment even at a server that decodes %2F before it splits the path.
  return pieces.length === 1 || (text !== "" && separators(text) === separators(pieces.join("")));
}

function separators(text: string): number {
  return text.split(/[/\\]/).length;
}

function matchesAsWritten(pattern: string, path: string): boolean {
  return segmentsMatch(compile(pattern.split("/"), unescapeBytes), path.split("/").map(unescapeBytes), segmentFits);
}

/** The segments as the most lenient server reads them: decoded twice, `\` a slash, no parameters, no letter case. */
export function lenientSegments(path: string): string[] {
  return unescapeBytes(unescapeBytes(path))
    .toLowerCase()
    .split(/[/\\]/)
    .map((segment) => segment.split(/[;\0]/, 1)[0]?.trim() ?? "")
    .filter((segment) => segment !== "");
}

/** Whether some server would find a `..` in this canonical path, as in `/a/..%2Fb` and `/a/..;/b`. */
export function hidesTraversal(path: string): boolean {
  return /[%;]/.test(path) && lenientSegments(path).includes("..");
}

/** For rules that grant: the path is inside the pattern however a server reads it. */
export function pathSurelyMatches(pattern: string, path: string): boolean {
  return !hidesTraversal(path) && matchesAsWritten(pattern, path);
}

/** For rules that deny: some server could read the path as inside the pattern. */
export function pathMayMatch(pattern: string, path: string): boolean {
  // Servers differ on where a hidden `..` leads, so it could lead anywhere.
  if (hidesTraversal(path) || matchesAsWritten(pattern, path)) return true;
  const lenient = compile(lenientSegments(pattern), (piece) => piece);
  const whole = (text: string) => hideSeparators(unescapeBytes(text));
  const folded = (text: string) => text.toLowerCase().split("/").filter(Boolean);
  return (
    segmentsMatch(lenient, withoutDots(lenientSegments(path)), segmentFits) ||
    segmentsMatch(compile(folded(pattern), whole), folded(path).map(whole), segmentFits)
  );
}

/** For a server that keeps `%2F` inside its segment, where a star does match it. */
function hideSeparators(text: string): string {
  return text.replace(/[/\\]/g, "\u0100");
}
