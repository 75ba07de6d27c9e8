/** Turns what is wrong with a policy into a message that names the place, the cause and the fix. */
import { closest, distance } from "fastest-levenshtein";
import type * as z from "zod/mini";
import { CofferdamError } from "../errors.ts";
import { printable } from "../text.ts";

export type KeyPath = readonly PropertyKey[];

/** Says where a key was written: a file and line, or a flag. */
export type Locator = (path: KeyPath) => string;

export interface Problem {
  path: KeyPath;
  message: string;
  fix?: string;
}

const MOST_SHOWN = 10;
const KINDS: Record<string, string> = {
  array: "a list",
  boolean: "true or false",
  int: "a whole number",
  number: "a number",
  object: "keys with values",
  record: "keys with values",
  string: "text",
};

/** `egress.allow[0].host` */
export function formatKeyPath(path: KeyPath): string {
  return path
    .map((key, index) => (typeof key === "number" ? `[${key}]` : `${index ? "." : ""}${String(key)}`))
    .join("");
}

export function policyError(locate: Locator, ...problems: Problem[]): CofferdamError {
  const lines = problems
    .slice(0, MOST_SHOWN)
    .flatMap(({ path, message, fix }) => `${locate(path)}: ${message}${fix ? `\n${fix}` : ""}`.split("\n"))
    .map((line) => printable(line.trim().slice(0, 500)));
  if (problems.length > MOST_SHOWN) lines.push(`and ${problems.length - MOST_SHOWN} more`);
  const [first = "", ...rest] = lines;
  return new CofferdamError("policy", first, { fix: rest });
}

/** The one of `choices` that `word` is likely a slip for. */
export function nearest(word: string, choices: readonly string[]): string | undefined {
  const typed = word.toLowerCase().slice(0, 64);
  const folded = choices.map((choice) => choice.toLowerCase());
  const best = closest(typed, folded);
  return best && distance(typed, best) <= Math.max(2, typed.length / 3) ? choices[folded.indexOf(best)] : undefined;
}

export function suggest(word: string, choices: readonly string[]): string {
  const meant = nearest(word, choices);
  return meant ? `Did you mean "${meant}"?` : `Use one of: ${choices.join(", ")}`;
}

/** Parses `input`, or throws every problem with it. Values are not quoted back, as one may be a pasted secret. */
export function parseWith<Schema extends z.ZodMiniType>(
  schema: Schema,
  input: unknown,
  locate: Locator,
): z.output<Schema> {
  const result = schema.safeParse(input, { error: describe });
  if (result.success) return result.data;
  throw policyError(locate, ...result.error.issues.flatMap((issue) => problemsOf(issue, [])).slice(0, 1000));
}

/** The words for an issue whose schema has none of its own. A fix follows on a second line. */
function describe(issue: z.core.$ZodRawIssue): string | undefined {
  switch (issue.code) {
    case "unrecognized_keys": {
      const known = Object.keys((issue.inst as z.core.$ZodObject)._zod.def.shape).filter((key) => key !== "$schema");
      return issue.keys.map((key) => `unknown key\n${suggest(key, known)}`).join("\0");
    }
    case "invalid_type": {
      const kind = KINDS[issue.expected] ?? issue.expected;
      if (issue.input === undefined) return `is missing\nAdd it, with ${kind}.`;
      if (issue.input === null) return `has no value\nGive it ${kind}, or remove it.`;
      if (typeof issue.input === "string" && kind.endsWith("number") && /^[\d.]+$/.test(issue.input)) {
        return `expected ${kind}\nWrite it without quotes.`;
      }
      return `expected ${kind}${issue.expected === "array" ? "\nWrite it as [first, second]." : ""}`;
    }
    case "invalid_value":
      return notAmong(issue.input, issue.values);
    case "invalid_union":
      return issue.discriminator && "options" in issue && Array.isArray(issue.options)
        ? notAmong(Reflect.get(Object(issue.input), issue.discriminator), issue.options)
        : "has none of the accepted forms\nSee docs/policy.md.";
    case "too_small":
      return issue.origin === "number" ? `must be at least ${issue.minimum}` : "is empty or too short";
    case "too_big":
      return issue.origin === "number" ? `must be at most ${issue.maximum}` : `is longer than ${issue.maximum}`;
    default:
      return undefined;
  }
}

function notAmong(input: unknown, values: readonly unknown[]): string {
  const choices = values.map(String);
  return typeof input === "string"
    ? `unknown value\n${suggest(input, choices)}`
    : `${input === undefined ? "is missing" : "unknown value"}\nUse one of: ${choices.join(", ")}`;
}

function problemsOf(issue: z.core.$ZodIssue, parent: KeyPath): Problem[] {
  const path = [...parent, ...issue.path];
  if (issue.code === "unrecognized_keys") {
    const messages = issue.message.split("\0");
    return issue.keys.map((key, index) => ({ path: [...path, key], message: messages[index] ?? issue.message }));
  }
  if (issue.code === "invalid_key") return issue.issues.flatMap((inner) => problemsOf(inner, path));
  if (issue.code === "invalid_union") {
    // Of the forms that fit the value's kind, the one with the fewest faults is the one that its author meant.
    const [meant] = issue.errors
      .filter((issues) => !issues.some(isWrongKind))
      .map((issues) => issues.flatMap((inner) => problemsOf(inner, path)))
      .sort((one, other) => one.length - other.length);
    if (meant) return meant;
  }
  return [{ path, message: issue.message }];
}

function isWrongKind(issue: z.core.$ZodIssue): boolean {
  if (issue.path.length > 0) return false;
  if (issue.code === "invalid_union") return issue.errors.every((issues) => issues.some(isWrongKind));
  return issue.code === "invalid_type";
}
