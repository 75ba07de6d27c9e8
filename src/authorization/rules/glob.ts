/** Patterns whose only wildcard is the star. Nothing here backtracks, since the text comes from a workload. */

/**
 * How a rule reads an action. One that grants must `surely` cover it, however its receiver reads it. One that refuses
 * covers what it `might`.
 */
export type Reading = "surely" | "might";

/** A star matches any text, or none. */
export function glob(pattern: string, text: string): boolean {
  if (!pattern.includes("*")) return pattern === text;
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop() ?? "";
  if (!text.startsWith(first) || !text.endsWith(last)) return false;
  let at = first.length;
  for (const piece of middle) {
    const found = text.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  return at <= text.length - last.length;
}

/** A star stays within its segment, and `**` is any number of segments. */
export function globSegments(pattern: string[], segments: string[]): boolean {
  let next = 0;
  let retry: { next: number; at: number } | undefined;
  for (let at = 0; at < segments.length; ) {
    const piece = pattern[next];
    if (piece === "**") retry = { next: ++next, at };
    else if (piece !== undefined && glob(piece, segments[at] ?? "")) [next, at] = [next + 1, at + 1];
    else if (retry) [next, at] = [retry.next, ++retry.at];
    else return false;
  }
  return pattern.slice(next).every((piece) => piece === "**");
}

/** Without what some receiver ignores: letter case, Unicode's other forms, invisible characters, space around it. */
export function fold(text: string): string {
  const ascii = /^[ -~]*$/.test(text);
  return (
    ascii
      ? text
      : text
          .normalize("NFKC")
          .replace(/\p{Cf}/gu, "")
          .toUpperCase()
  )
    .toLowerCase()
    .trim();
}

/** A list that is left out matches every name. */
export function namesMatch(patterns: string[] | undefined, name: string, reading: Reading): boolean {
  if (!patterns || patterns.some((pattern) => glob(pattern, name))) return true;
  if (reading === "surely") return false;
  const folded = fold(name);
  return patterns.some((pattern) => glob(fold(pattern), folded));
}
