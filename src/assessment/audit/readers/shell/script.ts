/** Follows a shell script's variables, and reads each command in it that starts a container. */
import { basename } from "node:path";
import { type Assignment, type Command, forEachChild, parse, type SyntaxNode } from "unbash";
import { Budget, MOST_DEPTH, tooDeep } from "../../limits.ts";
import { type Place, Unreadable, type Workload, type Written } from "../../model.ts";
import { lineFinder } from "../../syntax/tree.ts";
import { unknown } from "../../values.ts";
import { type Engine, isEngine, newEngine, readCommandLine } from "../docker/flags.ts";
import type { Surroundings } from "../docker/settings.ts";
import { type Expansion, expand, type Value } from "./words.ts";

/** Their arguments are only words. */
const SAYS =
  /^@?(echo|printf|e?grep|rg|man|which|type|git|apt(-get)?|systemctl|:|log\w*|info|warn|error|die|Write-\w+)$/;
/** Their arguments, or their input, are a script. */
const RUNS = /^((ba|da|z|k|a)?sh|ssh|su|sg|runuser|eval|watch|trap|cmd|powershell|pwsh)(\.exe)?$/;
/** What is inside these may not run, so a variable that it sets may keep its earlier value. */
const BRANCHES = new Set(["If", "Case", "AndOr", "For", "While", "Function", "Subshell"]);
const MOST_ALTERNATIVES = 16;
const MOST_NESTED_SCRIPTS = 8;

export class Shell {
  readonly workloads: Workload[] = [];
  readonly engine: Engine;
  /** Every value that each may have. */
  #variables: Record<string, Value[]> = Object.create(null);
  #depth = 0;

  constructor(where: Surroundings) {
    this.engine = { ...newEngine(where, new Budget()), variable: (name) => this.#variables[name]?.at(-1)?.[0] };
  }

  /** Runs `action` with these variables set, and then forgets whatever it has set. */
  scoped(variables: [string, Written][], action: () => void): void {
    const outer = this.#variables;
    this.#variables = Object.create(outer);
    for (const [name, value] of variables) this.#variables[name] = [[value]];
    action();
    this.#variables = outer;
  }

  /** The words of a list of arguments. */
  split(text: string, start: Place): Written[] {
    const lineOf = lineFinder(text, start.line);
    const { context } = this.#context((offset) => ({ file: start.file, line: lineOf(offset - 2) }), -1);
    const { commands, errors } = parse(`: ${text.replace(/\\?\n/g, (found) => found.replace(/./gs, " "))}`);
    const command = commands[0]?.command;
    if (errors?.length || commands.length > 1 || command?.type !== "Command")
      throw new Unreadable("expected a list of flags here", start);
    return command.args.flatMap((word) => (word.type === "Word" ? expand(word, context) : []));
  }

  /** Reads what it can of `text`, which starts at `start`. Gives the place of the first syntax error. */
  read(text: string, start: Place): Place | undefined {
    const lineOf = lineFinder(text, start.line);
    const functions: (() => void)[] = [];
    let fault: Place | undefined;
    const visit = (node: SyntaxNode, placeOf: Expansion["placeOf"], isBranch: boolean, depth: number): void => {
      // Each substitution is parsed when it is first looked at, and the parser sets no limit across them.
      if (depth > MOST_DEPTH) throw tooDeep(placeOf(node.pos));
      // Inside escaped backticks, offsets count from the backtick.
      const place = node.type === "Script" && node.source ? () => placeOf(0) : placeOf;
      if (node.type === "Script" && node.errors?.[0]) fault ??= place(node.errors[0].pos);
      if (node.type === "For") {
        const words = node.wordlist?.flatMap((word) => expand(word, this.#context(place, -1).context));
        this.#set(node.name.value, words?.map((word) => [word]) ?? [], place(node.pos));
      }
      const descend = () =>
        forEachChild(node, (child) => visit(child, place, isBranch || BRANCHES.has(node.type), depth + 1));
      // A function runs later, when the variables below it are set.
      if (node.type === "Function") functions.push(descend);
      else descend();
      if (node.type === "Command") this.#command(node, place, isBranch);
    };
    visit(parse(text), (offset) => ({ file: start.file, line: lineOf(offset) }), false, 0);
    for (const body of functions) body();
    return fault;
  }

  /** The words of a command that no shell splits, such as an MCP server's. */
  run(words: Written[]): void {
    const [first] = words;
    if (!first || SAYS.test(first.value)) return;
    const start = words.findIndex(
      ({ value }, index) =>
        isEngine(value) && /^(-|(run|create|container|network|volume)$)/.test(words[index + 1]?.value ?? ""),
    );
    const workload = start < 0 ? undefined : readCommandLine(words.slice(start), this.engine);
    if (workload) this.workloads.push(workload);
    else if (words.some(({ value }) => RUNS.test(basename(value)))) {
      for (const { value, at } of words) this.#nested(value, at);
    }
  }

  #nested(text: string, at: Place): void {
    if (this.#depth >= MOST_NESTED_SCRIPTS || !/\s(run|create)\s/.test(text)) return;
    this.#depth++;
    this.read(this.engine.budget.spendText(text, at), at);
    this.#depth--;
  }

  /** Takes each variable's value number `choice`, or its last, and counts how many there were to choose from. */
  #context(placeOf: Expansion["placeOf"], choice: number) {
    const seen = { choices: 1, names: new Set<string>() };
    const lookup = (name: string) => {
      const values = this.#variables[name];
      seen.choices = Math.max(seen.choices, values?.length ?? 1);
      seen.names.add(name);
      return values?.[choice] ?? values?.at(-1);
    };
    return { seen, context: { lookup, placeOf, budget: this.engine.budget } };
  }

  #eachChoice<Result>(placeOf: Expansion["placeOf"], evaluate: (context: Expansion) => Result) {
    const { seen, context } = this.#context(placeOf, 0);
    const results = [evaluate(context)];
    for (let choice = 1; choice < seen.choices; choice++)
      results.push(evaluate(this.#context(placeOf, choice).context));
    return { results, names: seen.names };
  }

  #set(name: string, values: Value[], at: Place): void {
    const open = [{ value: unknown(name), at }];
    const kept = values.length > MOST_ALTERNATIVES ? [open, ...values.slice(1 - MOST_ALTERNATIVES)] : values;
    this.#variables[name] = kept.length > 0 ? kept : [open];
  }

  #assign({ name, value, append, pos }: Assignment, placeOf: Expansion["placeOf"], isBranch: boolean): void {
    const at = placeOf(pos);
    const earlier = this.#variables[name] ?? [];
    const { results, names } = this.#eachChoice(placeOf, (context): Value => {
      const before = (append && context.lookup(name)) || [];
      this.engine.budget.spend(before.length, at);
      if (value.type === "ArrayValue") return [...before, ...value.elements.flatMap((word) => expand(word, context))];
      const text = expand(value, context, true)
        .map((field) => field.value)
        .join(" ");
      return [{ value: this.engine.budget.spendText((before[0]?.value ?? "") + text, at), at }];
    });
    // What only adds to a variable leaves all that it held before in it.
    this.#set(
      name,
      isBranch && !(names.has(name) && (append || /\s/.test(results[0]?.[0]?.value ?? " ")))
        ? [...earlier, ...results]
        : results,
      at,
    );
  }

  #command(command: Command, placeOf: Expansion["placeOf"], isBranch: boolean): void {
    const { name, args, prefix, redirects } = command;
    for (const node of name ? args : prefix) if (node.type === "Assignment") this.#assign(node, placeOf, isBranch);
    if (!name) return;
    for (const node of name.value === "alias" ? args : []) {
      if (node.type === "Assignment" && node.value.type === "Word") this.#nested(node.value.value, placeOf(node.pos));
    }
    const written = [name, ...args].filter((node) => node.type === "Word");
    for (const words of this.#eachChoice(placeOf, (context) => written.flatMap((word) => expand(word, context)))
      .results) {
      const [program, first] = words;
      if (program?.value === "cd" && first && /^[/~]/.test(first.value) && !isBranch)
        this.#set("PWD", [[first]], first.at);
      if (program?.value === "read") for (const { value, at } of words.slice(1)) this.#set(value, [], at);
      this.scoped([], () => {
        for (const node of prefix) if (node.type === "Assignment") this.#assign(node, placeOf, false);
        this.run(words);
      });
    }
    if (!written.some(({ value }) => RUNS.test(basename(value)))) return;
    for (const input of redirects) if (input.type === "HereDoc") this.#nested(input.body.text, placeOf(input.body.pos));
  }
}
