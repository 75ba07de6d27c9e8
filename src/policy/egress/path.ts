/** Paths are byte strings here, one character for each byte, as HTTP parsers give them. */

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

/** A segment's decoded text between its stars, or `null` for `**`. */
type Pattern = (string[] | null)[];

function compile(segments: string[], decode: (text: string) => string): Pattern {
  return segments.map((segment) => (segment === "**" ? null : segment.split("*").map(decode)));
}

/** Takes each piece at its first place, which is enough for globs and never backtracks. */
function segmentMatches(pieces: string[], text: string): boolean {
  const [first = "", ...middle] = pieces;
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (text === "" || !text.startsWith(first) || !text.endsWith(last)) return false;
  let at = first.length;
  for (const piece of middle) {
    const found = text.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  // A star stays within its segment even at a server that decodes %2F before it splits the path.
  return at <= text.length - last.length && separators(text) === separators(pieces.join(""));
}

function separators(text: string): number {
  return text.split(/[/\\]/).length;
}

function segmentsMatch(pattern: Pattern, segments: string[]): boolean {
  let next = 0;
  let retry: { next: number; at: number } | undefined;
  for (let at = 0; at < segments.length; ) {
    const pieces = pattern[next];
    if (pieces === null) retry = { next: ++next, at };
    else if (pieces && segmentMatches(pieces, segments[at] ?? "")) [next, at] = [next + 1, at + 1];
    else if (retry) [next, at] = [retry.next, ++retry.at];
    else return false;
  }
  return pattern.slice(next).every((pieces) => pieces === null);
}

function matchesAsWritten(pattern: string, path: string): boolean {
  return segmentsMatch(compile(pattern.split("/"), unescapeBytes), path.split("/").map(unescapeBytes));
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
  const folded = compile(pattern.toLowerCase().split("/").filter(Boolean), unescapeBytes);
  const segments = path.toLowerCase().split("/").filter(Boolean).map(unescapeBytes);
  return (
    segmentsMatch(lenient, withoutDots(lenientSegments(path))) ||
    segmentsMatch(
      folded.map((pieces) => pieces?.map(hideSeparators) ?? null),
      segments.map(hideSeparators),
    )
  );
}

/** For a server that keeps `%2F` inside its segment, where a star does match it. */
function hideSeparators(text: string): string {
  return text.replace(/[/\\]/g, "\u0100");
}
