/** Follows a shell script's variables, and reads each command in it that starts a container. */
import { basename } from "node:path";
import { type Assignment, type Command, forEachChild, parse, type SyntaxNode } from "unbash";
import { Budget, MOST_DEPTH, tooDeep } from "../../limits.ts";
import { type Place, Unreadable, type Workload, type Written } from "../../model.ts";
import { lineFinder } from "../../syntax/tree.ts";
import { startsUnknown, unknown } from "../../values.ts";
import { type Engine, newEngine, readCommandLine } from "../docker/flags.ts";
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
/** Of each function. Past these it is read once more, at the end, so that the time stays linear. */
const MOST_CALLS = 8;
/** Whatever is handed a whole command line, as `retry` or `tmux` are, is taken to run it. */
const COMMAND_LINE = /^(sudo )?(docker|podman|nerdctl) (container )?(run|create) -/;

interface Routine {
  body(): void;
  calls: number;
}

const runsScripts = (words: readonly { value: string }[]) => words.some(({ value }) => RUNS.test(basename(value)));
const wordsOf = ({ name, args }: Command) => [...(name ? [name] : []), ...args].filter((node) => node.type === "Word");
const isSame = (one: Value, other: Value) =>
  one.length === other.length && one.every(({ value }, index) => value === other[index]?.value);

export class Shell {
  readonly workloads: Workload[] = [];
  readonly engine: Engine;
  /** Every value that each may have. */
  #variables: Record<string, Value[] | undefined> = Object.create(null);
  readonly #functions = new Map<string, Routine>();
  /** What the `local` variables of the function that is being read hide. */
  #hidden = new Map<string, Value[] | undefined>();
  /** Commands whose output is piped to a shell. */
  readonly #feeding = new WeakSet<SyntaxNode>();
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
    const functions: Routine[] = [];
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
      const last = node.type === "Pipeline" && node.commands.at(-1);
      if (last && last.type === "Command" && runsScripts(wordsOf(last)))
        for (const command of node.commands) this.#feeding.add(command);
      const descend = () =>
        forEachChild(node, (child) => visit(child, place, isBranch || BRANCHES.has(node.type), depth + 1));
      const { PWD } = this.#variables;
      if (node.type === "Function") {
        const routine = { body: descend, calls: 0 };
        functions.push(routine);
        this.#functions.set(node.name.value, routine);
      } else descend();
      // A `cd` in these holds only inside them, or may not happen.
      if (node.type === "Script" || (BRANCHES.has(node.type) && node.type !== "AndOr")) this.#variables.PWD = PWD;
      if (node.type === "Command") this.#command(node, place, isBranch);
    };
    visit(parse(text), (offset) => ({ file: start.file, line: lineOf(offset) }), false, 0);
    // One that no command names may still run, by a trap or from another file.
    for (const routine of functions) if (routine.calls === 0 || routine.calls > MOST_CALLS) this.#enter(routine);
    return fault;
  }

  /** The words of a command that no shell splits, such as an MCP server's. */
  run(words: Written[]): void {
    const [first] = words;
    if (!first || SAYS.test(first.value)) return;
    const workload = readCommandLine(words, this.engine);
    if (workload) return void this.workloads.push(workload);
    const areScripts = runsScripts(words);
    for (const { value, at } of words) if (areScripts || COMMAND_LINE.test(value)) this.#nested(value, at);
  }

  #enter({ body }: Routine): void {
    const outer = this.#hidden;
    this.#hidden = new Map([["PWD", this.#variables.PWD]]);
    body();
    for (const [name, values] of this.#hidden) this.#variables[name] = values;
    this.#hidden = outer;
  }

  #declareLocal(name: string): void {
    if (this.#hidden.has(name)) return;
    this.#hidden.set(name, this.#variables[name]);
    this.#variables[name] = undefined;
  }

  /** A directory that the script does not settle is taken to be the project's. */
  #changeDirectory(to: Written): void {
    if (/^[/~]/.test(to.value)) this.#set("PWD", [[to]], to.at);
    else if (/^(-|\.(\/.*)?)$/.test(to.value) || startsUnknown(to.value)) this.#variables.PWD = undefined;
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

  #assign(assignment: Assignment, placeOf: Expansion["placeOf"], isBranch: boolean): void {
    const { name, value, index, pos } = assignment;
    const at = placeOf(pos);
    const append = assignment.append || index !== undefined;
    const earlier = this.#variables[name] ?? [];
    const { results, names } = this.#eachChoice(placeOf, (context): Value => {
      const before = (append && context.lookup(name)) || [];
      this.engine.budget.spend(before.length, at);
      if (value.type === "ArrayValue") return [...before, ...value.elements.flatMap((word) => expand(word, context))];
      const text = expand(value, context, true)
        .map((field) => field.value)
        .join(" ");
      if (index) return [...before, { value: text, at }];
      return [{ value: this.engine.budget.spendText((before[0]?.value ?? "") + text, at), at }];
    });
    // What only adds to a variable leaves all that it held before in it.
    const onlyAdds = names.has(name) && (append || /\s/.test(results[0]?.[0]?.value ?? " "));
    const kept = isBranch && !onlyAdds ? earlier.filter((old) => !results.some((one) => isSame(old, one))) : [];
    this.#set(name, [...kept, ...results], at);
  }

  #command(command: Command, placeOf: Expansion["placeOf"], isBranch: boolean): void {
    const { name, args, prefix, redirects } = command;
    for (const node of name?.value === "local" ? args : []) {
      if (node.type === "Assignment" || node.type === "Word")
        this.#declareLocal(node.type === "Word" ? node.value : node.name);
    }
    for (const node of name ? args : prefix) if (node.type === "Assignment") this.#assign(node, placeOf, isBranch);
    if (!name) return;
    for (const node of name.value === "alias" ? args : []) {
      if (node.type === "Assignment" && node.value.type === "Word") this.#nested(node.value.value, placeOf(node.pos));
    }
    const isFeeding = this.#feeding.has(command);
    const written = wordsOf(command);
    const expanded = (list: typeof written) =>
      this.#eachChoice(placeOf, (context) => list.flatMap((word) => expand(word, context))).results;
    for (const words of expanded(written)) {
      const [program, first] = words;
      if (program?.value === "cd" && first) this.#changeDirectory(first);
      if (/^(read|mapfile|readarray)$/.test(program?.value ?? ""))
        for (const { value, at } of words.slice(1)) this.#set(value, [], at);
      this.scoped([], () => {
        for (const node of prefix) if (node.type === "Assignment") this.#assign(node, placeOf, false);
        this.run(words);
        if (isFeeding && /^(echo|printf)$/.test(name.value)) for (const { value, at } of words) this.#nested(value, at);
      });
    }
    const routine = this.#functions.get(name.value);
    if (routine && ++routine.calls <= MOST_CALLS) this.#enter(routine);
    for (const input of isFeeding || runsScripts(written) ? redirects : []) {
      if (input.type === "HereDoc") this.#nested(input.body.text, placeOf(input.body.pos));
      if (input.type === "HereString" && input.target)
        for (const { value, at } of expanded([input.target]).flat()) this.#nested(value, at);
    }
  }
}
