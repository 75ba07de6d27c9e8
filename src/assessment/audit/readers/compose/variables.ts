/** Compose's `${…}` and its .env files. */
import { Budget, MOST_DEPTH, tooDeep } from "../../limits.ts";
import { type Place, Unreadable, type Written } from "../../model.ts";
import { concealing, splitAssignment } from "../../secrets.ts";
import { lineFinder } from "../../syntax/tree.ts";
import { conventional, unknown } from "../../values.ts";

export type Variables = Map<string, Written>;

export function interpolate(text: string, variables: Pick<Variables, "get">, at: Place, budget: Budget): string {
  if (!text.includes("$")) return text;
  const token = /\$\$|\$([a-z_]\w*)|\$\{([a-z_]\w*)(\}|:?[-+?])|\$\{|[{}]|[^${}]+|\$/iy;
  const lookup = (name: string) => variables.get(name)?.value ?? conventional(name);

  /** Reads to the end, or at a `depth` to the brace that closes it. */
  function read(depth: number): string {
    if (depth > MOST_DEPTH) throw tooDeep(at);
    let [result, braces] = ["", 0];
    for (let match = token.exec(text); match; match = token.exec(text)) {
      const [found, bare, braced, operator = "}"] = match;
      const name = bare ?? braced;
      if (found === "}" && depth > 0 && braces-- === 0) return result;
      if (found === "{") braces++;
      if (found === "${") break;
      if (name) {
        const operand = operator === "}" ? "" : read(depth + 1);
        const value = lookup(name);
        const isSet = value !== undefined && (value !== "" || !operator.startsWith(":"));
        let chosen = value ?? unknown(name);
        if (operator.endsWith("-") && !isSet) chosen = operand;
        // Whoever starts it may set the variable.
        if (operator.endsWith("+")) chosen = isSet || value === undefined ? operand : "";
        result += concealing(name, budget.spendText(chosen, at));
      } else result += found === "$$" ? "$" : found;
      if (token.lastIndex === text.length && depth === 0) return result;
    }
    throw new Unreadable("a variable is malformed. For a dollar sign, write $$", at);
  }
  return read(0);
}

/** Where the quote that opens at `start` closes. */
function closing(text: string, start: number): number {
  let index = start + 1;
  while (index < text.length && text[index] !== text[start]) index += text[index] === "\\" ? 2 : 1;
  return index;
}

/** A file's own variables. Where it refers to one, the `outer` ones come first. */
export function parseEnvFile(text: string, file: string, outer: Variables): Variables {
  const variables: Variables = new Map();
  const known = { get: (name: string) => outer.get(name) ?? variables.get(name) };
  const lineOf = lineFinder(text);
  const budget = new Budget();
  const start = /^[ \t]*(?:export[ \t]+)?([\w.[\]-]+)[ \t]*[=:][ \t]*(.*)/gm;
  for (let match = start.exec(text); match; match = start.exec(text)) {
    const [, name = "", rest = ""] = match;
    const at = { file, line: lineOf(match.index) };
    let value = (rest.split(" #")[0] ?? "").trim();
    if (/^["']/.test(rest)) {
      const opening = start.lastIndex - rest.length;
      const end = closing(text, opening);
      if (end >= text.length) throw new Unreadable("a quote is not closed", at);
      value = text
        .slice(opening + 1, end)
        .replace(/\\(["'$])/g, (_, sign) => (sign === "$" && rest[0] === '"' ? "$$" : sign));
      start.lastIndex = end;
    }
    variables.set(name, { value: rest[0] === "'" ? value : interpolate(value, known, at, budget), at });
  }
  return variables;
}

/** As `docker run --env-file` reads it: nothing is filled in, and a name alone passes on the host's value. */
export function parseRawEnvFile(text: string, file: string): Map<string, Written<string | undefined>> {
  const variables = new Map<string, Written<string | undefined>>();
  const lineOf = lineFinder(text);
  for (const { 1: line = "", index } of text.matchAll(/^[ \t]*([^\s#].*)/gm)) {
    const [name, value] = splitAssignment(line.trimEnd());
    // Docker keeps the quotes, but they make no secret of a placeholder.
    variables.set(name, { value: value?.replace(/^(["'])(.*)\1$/, "$2"), at: { file, line: lineOf(index) } });
  }
  return variables;
}
