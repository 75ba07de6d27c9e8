import { baselineOf, type Comparison, compareRadius } from "../assessment/radius/against.ts";
import { type Radius, type Reach, radiusOfPolicy, type StartedBy } from "../assessment/radius/index.ts";
import { inspectFile } from "../assessment/radius/load.ts";
import { KINDS } from "../assessment/radius/types.ts";
import { CofferdamError } from "../errors.ts";
import { shellWord } from "../text.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, printLines, toJson } from "./output.ts";

interface Flags extends ServerFlag {
  policy?: string;
  startedBy?: StartedBy;
  against?: string;
  max?: string;
  json?: boolean;
}

const refuse = (message: string, fix: string) => new CofferdamError("policy", message, { fix });

function* describeReach(entry: Reach, label: string): Generator<string> {
  const { name, detail, asks, scope, lifetime, points } = entry;
  const asking = asks && { all: " (a person is asked first)", some: " (a person is asked for some)" }[asks];
  yield `  ${points.toFixed(1).padStart(6)}  ${label.padEnd(12)}${name}: ${detail}${asking ?? ""}`;
  if (scope) yield `${" ".repeat(24)}scope: ${scope}`;
  if (lifetime) yield `${" ".repeat(24)}lifetime: ${lifetime}`;
}

function* describe({ run, policy, profile, isolation, startedBy, score, cases, flags, shrink }: Radius) {
  const subject = run ? `run ${run}` : (policy ?? "the default policy");
  yield `Radius ${score}: ${subject} (${profile}, on ${isolation}, started by ${startedBy === "root" ? "root" : "a user"})`;
  for (const [index, { title, summary, reach, weight, score }] of cases.entries()) {
    yield* [
      "",
      `${index + 1}. ${title}: +${score}${weight && weight !== 1 ? ` (points × ${weight})` : ""}`,
      `   ${summary}`,
    ];
    for (const only of new Set(reach.map((entry) => entry.only))) {
      if (only) yield `   Only ${only}:`;
      for (const kind of KINDS) {
        const entries = reach.filter((entry) => entry.kind === kind && entry.only === only);
        for (const [at, entry] of entries.entries()) yield* describeReach(entry, at ? "" : kind);
      }
    }
  }
  if (flags.length > 0) yield* ["", ...flags.map(({ message }) => `Flagged: ${message}.`)];
  if (shrink.length > 0) yield* ["", "To shrink it most:"];
  for (const change of shrink) yield `  ${`to ${change.score}`.padEnd(10)}${change.change}`;
}

function* describeComparison({ score, added, removed }: Comparison, now: number) {
  yield* ["", `Against the baseline: ${score === now ? `${score}, as before` : `from ${score} to ${now}`}`];
  for (const [sign, entries] of [
    ["+", added],
    ["-", removed],
  ] as const) {
    for (const { case: id, kind, name, scope, asks } of entries) {
      yield `  ${sign} ${id.padEnd(10)}${kind.padEnd(12)}${name}${scope ? ` at ${scope}` : ""}${asks ? ` (asks: ${asks})` : ""}`;
    }
  }
}

export async function radius(run: string | undefined, flags: Flags): Promise<number> {
  const { policy, startedBy, against, max, json } = flags;
  if (run !== undefined && (policy !== undefined || startedBy)) {
    throw refuse("a run has its own policy and starter", "Give a run, or --policy and --started-by, but not both.");
  }
  if (run !== undefined && /[./]/.test(run)) throw refuse("that is no run", `Write --policy ${shellWord(run)}`);
  if (max !== undefined && !/^\d+(\.\d+)?$/.test(max)) {
    throw refuse(`--max ${shellWord(max)} is no number`, "Give one such as 40.");
  }
  const ofRun = async (reference: string) => (await operatorFor(flags)).radius(reference);
  const result = run === undefined ? radiusOfPolicy(await inspectFile(policy), { startedBy }) : await ofRun(run);
  const compared =
    against === undefined ? undefined : compareRadius(result, await baselineOf(against, result.startedBy, ofRun));
  const lines = () => [...describe(result), ...(compared ? describeComparison(compared, result.score) : [])];
  await printLines(json ? [toJson({ ...result, against: compared })] : lines());
  const failures = [
    compared?.grew && `the radius has grown from ${compared.score} to ${result.score}`,
    result.score > Number(max) && `the radius is ${result.score}, above --max ${max}`,
  ].filter((failure) => typeof failure === "string");
  for (const failure of failures) complain(failure);
  return failures.length > 0 ? 1 : 0;
}
