/** What led to an event, and how an event reads to a person. */
import { printable, shellWord } from "../text.ts";
import type { RunEvent } from "./events.ts";
import { logPath } from "./head.ts";
import { parseEvent, readLinesBackward } from "./read.ts";
import { atOnce, type Steps } from "./steps.ts";

const LONGEST = { value: 200, line: 500 };
/** Fields that a line shows in their own place, or leaves to the whole event. */
const APART = new Set(
  [
    "seq time run parent hash type decision target reason action argv method path count trigger",
    "version traceparent cwd actions fix rule enforcers limits checks grants uid",
  ].flatMap((names) => names.split(" ")),
);

/**
 * The chain that led to an event: `run.start` first, the event itself last. It is empty if the log has no such event,
 * and begins later if a link is damaged. It works on a live run, from any process.
 */
export const ancestry = (run: string, seq: number): RunEvent[] => atOnce(tracing(run, seq));

export function* tracing(run: string, seq: number): Steps<RunEvent[]> {
  const chain: RunEvent[] = [];
  let wanted = `{"seq":${seq},`;
  for (const line of readLinesBackward(logPath(run))) {
    yield;
    const event = line.toString("latin1", 0, 32).includes(wanted) ? parseEvent(line) : undefined;
    if (!event) continue;
    chain.push(event);
    if (event.parent >= event.seq) break;
    wanted = `{"seq":${event.parent},`;
  }
  return chain.reverse();
}

const clip = (text: string, most: number) =>
  text.length > most ? `${text.slice(0, most).replace(/\p{Cs}$/u, "")}…` : text;
const word = (value: unknown) =>
  clip(typeof value === "string" && /^\S+$/.test(value) ? value : JSON.stringify(value), LONGEST.value);
const isEmpty = (value: unknown) => value === undefined || (Array.isArray(value) && value.length === 0);

function subject({ action, argv, method, target = "", path }: RunEvent): unknown[] {
  const command = Array.isArray(argv) && argv.map((argument) => shellWord(String(argument))).join(" ");
  const place = method ? [method, `${target}${path ?? ""}`] : [target, !command && path !== target && path];
  return [action, ...place, command].map((part) => part && clip(String(part), LONGEST.value));
}

/** One line, of bounded length and safe on a terminal: the type, the decision, its subject and reason, then the rest. */
export function describeEvent(event: RunEvent): string {
  const { type, decision, reason, count, trigger } = event;
  const { source, text, withheld } = (trigger ?? {}) as Record<string, unknown>;
  const cause = [source, text ?? withheld].filter(Boolean).map(word).join(": ");
  const repeats = (name: string) => name === "program" && Array.isArray(event.argv) && event.argv[0] === event.program;
  const rest = Object.entries(event).filter(([name, value]) => !APART.has(name) && !isEmpty(value) && !repeats(name));
  const words = [
    ...[type, decision, ...subject(event), count && `×${count}`, reason && `(${reason})`, cause && `← ${cause}`],
    ...rest.map(([name, value]) => `${name}=${word(value)}`),
  ];
  return printable(clip(words.filter(Boolean).join(" "), LONGEST.line));
}
