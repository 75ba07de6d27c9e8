import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { CofferdamError, messageOf } from "../errors.ts";
import { combine } from "../policy/combine.ts";
import { formatRule, parseRule } from "../policy/egress/index.ts";
import { flagsLayer } from "../policy/layer.ts";
import { suggest } from "../policy/problems.ts";
import { PROFILES } from "../policy/profiles.ts";
import { discover, POLICY_FILE, parsePolicyFile, shownPath } from "../policy/source.ts";
import { type Answers, AUTHORS, chooseProfile, JOBS, registriesFor, starterPolicy } from "../policy/starter.ts";
import { grantsOf, recordTrust } from "../policy/trust.ts";
import type { ProfileName } from "../policy/types.ts";
import { printable, shellWord } from "../text.ts";
import { toJson } from "./output.ts";

interface InitOptions {
  job?: string;
  author?: string;
  unvetted?: boolean;
  preset?: string;
  allow?: string[];
  workspace?: string;
  force?: boolean;
  json?: boolean;
}

type Ask = (question: string, choices: Record<string, string>) => Promise<string>;

const UNVETTED = { no: "none, or only the project's own dependencies", yes: "whatever it finds" };

/** The first choice is the default. */
const assume: Ask = async (_, choices) => Object.keys(choices)[0] ?? "";

function askOn(lines: AsyncIterator<string>): Ask {
  return async (question, choices) => {
    const names = Object.keys(choices);
    const menu = names.map((name, index) => `  ${index + 1}) ${name.padEnd(11)}${choices[name]}\n`).join("");
    process.stderr.write(`${question}\n${menu}`);
    for (;;) {
      process.stderr.write(`[${names[0]}] `);
      const { done, value } = await lines.next();
      if (done) throw new CofferdamError("policy", "no answer, so nothing was written");
      const typed = value.trim().toLowerCase() || "1";
      const [name, another] = names.filter((name, index) => name.startsWith(typed) || typed === String(index + 1));
      if (name && !another) return name;
      process.stderr.write(`Answer with one of: ${names.join(", ")}\n`);
    }
  };
}

function checkFlag(flag: string, value: string | undefined, choices: object): void {
  if (value === undefined || Object.hasOwn(choices, value)) return;
  const fix = suggest(value, Object.keys(choices));
  throw new CofferdamError("policy", `--${flag} ${printable(value)}: unknown value`, { fix });
}

/** Asks for what the flags leave open. Without a terminal, it takes the defaults. */
async function gatherAnswers({ job, author, unvetted }: InitOptions): Promise<Answers> {
  checkFlag("job", job, JOBS);
  checkFlag("author", author, AUTHORS);
  const terminal = process.stdin.isTTY ? createInterface({ input: process.stdin }) : undefined;
  const ask = terminal ? askOn(terminal[Symbol.asyncIterator]()) : assume;
  try {
    return {
      job: (job ?? (await ask("What does the agent do?", JOBS))) as Answers["job"],
      author: (author ?? (await ask("Who wrote the code that it runs?", AUTHORS))) as Answers["author"],
      unvetted: unvetted ?? (await ask("Does it install packages that nobody has vetted?", UNVETTED)) === "yes",
    };
  } finally {
    terminal?.close();
  }
}

function inWorkspace<Result>(directory: string, action: () => Result): Result {
  try {
    return action();
  } catch (cause) {
    const message = `cannot write a policy in ${printable(`${shownPath(directory)}: ${messageOf(cause)}`)}`;
    throw new CofferdamError("policy", message, { fix: "Name a directory of yours with --workspace DIR.", cause });
  }
}

function nextStep(profile: ProfileName, directory: string): string {
  const where = directory === process.cwd() ? "" : ` --workspace ${shellWord(shownPath(directory))}`;
  const next = `Next: cofferdam run${where} -- COMMAND`;
  if (!PROFILES[profile].hostile) return next;
  const needs = profile === "multi-tenant" ? "a microVM on KVM, started by root" : "a microVM on KVM";
  return `This profile needs ${needs}. To see whether one works here: cofferdam doctor\n${next}`;
}

/** `cofferdam init`: picks a profile, says why, and writes a commented policy. */
export async function init(options: InitOptions): Promise<void> {
  const directory = resolve(options.workspace ?? ".");
  const files = inWorkspace(directory, () => readdirSync(directory));
  const existing = discover(directory);
  if (existing && !options.force) {
    const fix = "Edit it, or replace it: cofferdam init --force";
    throw new CofferdamError("policy", `${printable(shownPath(existing))} exists already`, { fix });
  }
  const flags = flagsLayer({ preset: options.preset, allow: options.allow });
  const answers = await gatherAnswers(options);
  const choice = chooseProfile(answers);
  // A flag that the profile forbids is refused in the flag's name, not at a line of a file that was never written.
  combine([flagsLayer({ profile: choice.profile, image: "any" }), flags]);

  const registries = answers.job === "code" ? registriesFor(files) : [];
  const rules = new Set(options.allow?.map((rule) => formatRule(parseRule(rule))));
  for (const registry of registries) rules.delete(formatRule({ registry }));
  const path = join(directory, POLICY_FILE);
  const text = starterPolicy({ ...choice, preset: flags.settings.preset, registries, allow: [...rules] });
  const file = await parsePolicyFile(path, text);
  const grants = grantsOf(file);
  inWorkspace(directory, () => {
    // The old one may be a link that a repository planted, so it is never written through.
    if (existing) rmSync(existing);
    writeFileSync(path, text, { flag: "wx" });
  });
  recordTrust(file);

  const { job, author, unvetted } = answers;
  const next = nextStep(choice.profile, directory);
  const lines = [
    `Profile: ${choice.profile} (--job ${job} --author ${author} --${unvetted ? "" : "no-"}unvetted)`,
    `  ${choice.reason}`,
    `Wrote ${printable(shownPath(path))}, trusted until it changes. It grants:`,
    ...grants.map((line) => `  ${line}`),
    next,
  ];
  console.log(options.json ? toJson({ path, ...answers, ...choice, grants, next }) : lines.join("\n"));
}
