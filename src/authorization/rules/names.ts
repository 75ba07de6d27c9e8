/** Names as a receiver may read them. */
import { glob } from "../../policy/glob.ts";

/**
 * How a rule reads an action. One that grants must `surely` cover it, however its receiver reads it. One that refuses
 * covers what it `might`.
 */
export type Reading = "surely" | "might";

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
