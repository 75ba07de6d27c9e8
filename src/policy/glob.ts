/** Patterns whose only wildcard is the star. Nothing here backtracks, since the text comes from a workload. */

/** `pieces` are a pattern's texts between its stars. Each is taken at its first place, which is enough. */
export function piecesMatch(pieces: string[], text: string): boolean {
  const [first = "", ...middle] = pieces;
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first) || !text.endsWith(last)) return false;
  let at = first.length;
  for (const piece of middle) {
    const found = text.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  return at <= text.length - last.length;
}

/** A star matches any text, or none. */
export const glob = (pattern: string, text: string) =>
  pattern.includes("*") ? piecesMatch(pattern.split("*"), text) : pattern === text;

/** `**` is any number of segments, and each other part of the pattern is one that it `fits`. */
export function segmentsMatch<Part>(
  pattern: (Part | "**")[],
  segments: string[],
  fits: (part: Part, segment: string) => boolean,
): boolean {
  let next = 0;
  let retry: { next: number; at: number } | undefined;
  for (let at = 0; at < segments.length; ) {
    const part = pattern[next];
    if (part === "**") retry = { next: ++next, at };
    else if (part !== undefined && fits(part, segments[at] ?? "")) [next, at] = [next + 1, at + 1];
    else if (retry) [next, at] = [retry.next, ++retry.at];
    else return false;
  }
  return pattern.slice(next).every((part) => part === "**");
}
