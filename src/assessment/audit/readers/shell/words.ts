/** Expands a shell's words as far as a script itself settles them. Nothing is run. */
import type { ParameterExpansionPart, Word, WordPart } from "unbash";
import type { Budget } from "../../limits.ts";
import type { Place, Written } from "../../model.ts";
import { concealing, isSecretName } from "../../secrets.ts";
import { conventional, unknown } from "../../values.ts";

/** A variable's elements. One that is no array has one. */
export type Value = Written[];

export interface Expansion {
  lookup(name: string): Value | undefined;
  placeOf(offset: number): Place;
  budget: Budget;
}

/** What the usual command substitutions print, on any machine. */
function outputOf(part: Extract<WordPart, { type: "CommandExpansion" }>, context: Expansion): string {
  const text = part.text
    .slice(0, 300)
    .replace(/^\$\(|^`|[)`]$/g, "")
    .trim();
  if (/^pwd( -[LP])?$/.test(text)) return context.lookup("PWD")?.[0]?.value ?? ".";
  if (/^git rev-parse --show-toplevel|dirname .*(\$\{?0|BASH_SOURCE)/.test(text)) return ".";
  if (text.startsWith("#")) return "";
  if (/^mktemp\b/.test(text)) return "/tmp/mktemp";
  const program = /^(?:which|command -v) ([\w-]+)/.exec(text)?.[1];
  if (program) return `/usr/bin/${program}`;
  const command = part.script?.commands[0]?.command;
  const last =
    command?.type === "Command" && /^(realpath|readlink)$/.test(command.name?.value ?? "") && command.args.at(-1);
  return last && last.type === "Word" ? (expand(last, context, true)[0]?.value ?? "") : unknown("…");
}

function parameter(part: ParameterExpansionPart, context: Expansion, quoted: boolean): Value | string {
  const { parameter: name, operation, prefix, index } = part;
  const value = context.lookup(name) ?? conventional(name);
  if (prefix || (index && !/^[@*]$/.test(index.text))) return unknown(name);
  if (!operation) return value ?? unknown(name);
  if (operation.type === "Remove" && operation.operand.text === "/") return value ?? unknown(name);
  if (operation.type !== "Default") return unknown(name);
  const { operator, operand } = operation;
  const isEmpty = typeof value === "object" && value.every((element) => !element.value);
  const isSet = value !== undefined && !(isEmpty && operator.startsWith(":"));
  if (operator.endsWith("?")) return value ?? unknown(name);
  // Whoever runs the script may set the variable.
  if (operator.endsWith("+")) return isSet || value === undefined ? expand(operand, context, quoted) : "";
  return isSet ? value : expand(operand, context, quoted);
}

/** The fields of a word. One that a variable gives whole has the place where the variable got it. */
export function expand(word: Word, context: Expansion, quoted = false): Written[] {
  const at = context.placeOf(word.pos);
  context.budget.spendText(word.text, at);
  const fields: Written[] = [];
  let current: Written | undefined;
  const append = (text: string, from = at) => {
    context.budget.spendText(text, at);
    if (current)
      Object.assign(current, { value: current.value + text, at: current.value ? (text ? at : current.at) : from });
    else {
      current = { value: text, at: from };
      fields.push(current);
    }
  };
  const insert = (name: string, value: Value | string, inQuotes: boolean) => {
    for (const [index, element] of (typeof value === "string" ? [{ value, at }] : value).entries()) {
      if (index > 0) current = undefined;
      const text = context.budget.spendText(element.value, at);
      // A list of flags may hold a secret, and must still be read.
      const mayBeFlags = text.startsWith("-") || (/[\s=]/.test(text) && !isSecretName(name));
      const safe = mayBeFlags ? text : concealing(name, text);
      for (const [position, piece] of (inQuotes ? [safe] : safe.split(/\s+/)).entries()) {
        if (position > 0) current = undefined;
        if (piece || inQuotes) append(piece, element.at);
      }
    }
  };
  const add = (part: WordPart, inQuotes: boolean): void => {
    if (part.type === "DoubleQuoted" || part.type === "LocaleString") {
      if (part.parts.length === 0) append("");
      for (const inner of part.parts) add(inner, true);
    } else if (part.type === "SimpleExpansion") {
      const name = part.text.slice(1);
      insert(name, context.lookup(name) ?? conventional(name) ?? unknown(name), inQuotes);
    } else if (part.type === "ParameterExpansion") insert(part.parameter, parameter(part, context, inQuotes), inQuotes);
    else if (part.type === "CommandExpansion") insert("", outputOf(part, context), inQuotes);
    else if (part.type === "ArithmeticExpansion") append("1");
    else append("value" in part ? part.value : part.text);
  };
  if (word.parts) for (const part of word.parts) add(part, quoted);
  else append(word.value);
  return fields;
}
