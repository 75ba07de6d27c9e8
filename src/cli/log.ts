import type { RunEvent } from "../evidence/events.ts";
import { logPath } from "../evidence/head.ts";
import { readEvents } from "../evidence/read.ts";
import { type Verification, verifyLog } from "../evidence/verify.ts";
import { findRun } from "../sandbox/runs.ts";
import { printable } from "../text.ts";
import { complain, printLines, toJson } from "./output.ts";

function describe(event: RunEvent): string {
  const { seq, time, run: _run, parent: _parent, hash: _hash, type, decision, target, reason, ...fields } = event;
  const details = Object.entries(fields)
    .filter(([, value]) => !(Array.isArray(value) && value.length === 0))
    .map(
      ([name, value]) => `${name}=${typeof value === "string" && /^\S+$/.test(value) ? value : JSON.stringify(value)}`,
    );
  const words = [decision, target, reason && `(${reason})`, ...details].filter(Boolean);
  return printable(`${`${seq}`.padStart(4)} ${time} ${type.padEnd(10)} ${words.join(" ")}`);
}

function* formatted(events: Iterable<RunEvent>, format: (event: RunEvent) => string): Generator<string> {
  for (const event of events) yield format(event);
}

export async function log(reference: string, { json, suggest }: { json?: boolean; suggest?: boolean }): Promise<void> {
  const { id } = findRun(reference);
  const events = readEvents(logPath(id));
  if (!suggest) return printLines(formatted(events, json ? toJson : describe));
  const suggestion = (await import("../policy/egress/suggest.ts")).suggestPolicy(events);
  if (!suggestion) complain(`run ${id} was refused nothing that a rule could allow`);
  if (json) await printLines([toJson((await import("yaml")).parse(suggestion) ?? {})]);
  else if (suggestion) await printLines(suggestion.trimEnd().split("\n").map(printable));
}

function verdict({ intact, status, events, problem }: Verification, live: boolean): string {
  if (!intact) return `NOT intact: ${problem}`;
  if (status === "ended") return `intact: ${events} events, signed to the run's end`;
  return live
    ? `intact so far: ${events} events, and the run is live`
    : `intact: ${events} events. It has no end because the run crashed; it was not cut`;
}

export async function verify(reference: string, { json }: { json?: boolean }): Promise<number> {
  const { id, live } = findRun(reference);
  const result = verifyLog(id);
  const status = result.status === "open" && !live ? "crashed" : result.status;
  await printLines([
    json ? toJson({ id, ...result, status }) : `The log of run ${id} is ${printable(verdict(result, live))}.`,
  ]);
  return result.intact ? 0 : 1;
}
