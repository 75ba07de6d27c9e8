/** What a model is told besides a tool's own result: what was refused, what waits, and what to ask the person for. */
import type { RunEvent } from "../evidence/events.ts";
import { logPath } from "../evidence/head.ts";
import { LogCursor } from "../evidence/read.ts";
import { type Refused, Tally } from "../evidence/tally.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { Receipt } from "../sandbox/types.ts";
import { printable, shellWord } from "../text.ts";

const MOST = { listed: 8, characters: 300, traced: 100_000 };
export const WATCH = "Ask the person to answer it in a terminal: cofferdam approvals --watch";

/** The workload chooses names, so they get one short line. */
const brief = (text: string) => printable(text.length > MOST.characters ? `${text.slice(0, MOST.characters)}…` : text);

function remedy({ type, target, reason, rule }: Refused, run: string): string {
  // A registry's settings are given only at the start.
  if (rule?.startsWith("registry:")) {
    return `If the task needs it, ask the person to restart this server with --allow ${shellWord(rule)} --continue ${run}`;
  }
  if (rule && rule.length <= MOST.characters) {
    return `If the task needs it, ask the person to run: cofferdam allow ${run} ${shellWord(rule)}`;
  }
  if (type === "limit") return `Use less, or ask the person to raise the limit on ${brief(target)}.`;
  if (type === "file" && reason.includes("read-only")) return "Write in the workspace, the home or /tmp.";
  return "Do not work around it. If the task needs it, ask the person to change the policy.";
}

/** Reads the run's log, and hands each refusal to one result: that of the call which caused it, while that is open. */
export class Refusals {
  readonly #run: string;
  readonly #cursor: LogCursor;
  /** By each open call's step. Under 0 are those of no such call, such as a background job's. */
  readonly #tallies = new Map([[0, new Tally()]]);
  readonly #stepOf = new Map<number, number>();

  constructor(run: string) {
    this.#run = run;
    this.#cursor = new LogCursor(logPath(run));
  }

  open(step: number): void {
    this.#tallies.set(step, new Tally());
  }

  /** Closes the call. */
  take(step = 0): string[] {
    for (const event of this.#cursor.read()) this.#add(event);
    const tallies = [...new Set([step, 0])].flatMap((key) => this.#tallies.get(key) ?? []);
    this.#tallies.delete(step);
    this.#tallies.set(0, new Tally());
    if (this.#tallies.size === 1) this.#stepOf.clear();
    const lines = [
      ...tallies.flatMap(({ refused }) => refused).map((refused) => this.#describe(refused)),
      ...tallies
        .flatMap(({ unreachable }) => unreachable)
        .map(({ target, reason }) => `${brief(target)} is allowed, but could not be reached: ${brief(reason)}`),
    ];
    const more = lines.length - MOST.listed;
    const rest = `There are ${more} more. The person can list them: cofferdam log ${this.#run} --decision deny`;
    return more > 0 ? [...lines.slice(0, MOST.listed), rest] : lines;
  }

  #add(event: RunEvent): void {
    const step = this.#tallies.has(event.parent) ? event.parent : this.#stepOf.get(event.parent);
    if (step && this.#stepOf.size < MOST.traced) this.#stepOf.set(event.seq, step);
    (this.#tallies.get(step ?? 0) ?? this.#tallies.get(0))?.add(event);
  }

  #describe(refused: Refused): string {
    const { type, target, reason, count } = refused;
    const times = count > 1 ? `, ${count} times` : "";
    return `Refused (${type}${times}): ${brief(target)}: ${brief(reason)}. ${remedy(refused, this.#run)}`;
  }
}

/** An approval's id is left out: a model with another way to the host could answer with it. */
export function describeHeld(box: Sandbox): string[] {
  return box
    .approvals()
    .slice(0, MOST.listed)
    .map(
      ({ target, reason, expires }) =>
        `Waiting for approval: ${brief(target)}: ${brief(reason)}. It is denied at ${expires}. ${WATCH}`,
    );
}

export function describeEnd({ id, ending, detail, changes }: Receipt): string {
  const raised = ["timeout", "memory", "disk"].includes(ending) ? ` with a higher --${ending}` : "";
  const next = ["killed", "contained", "revoked"].includes(ending)
    ? "Stop, and tell the person."
    : `To go on, ask the person to restart this server${raised}${changes.length > 0 ? `, adding --continue ${id}` : ""}.`;
  const kept = changes.length > 0 ? ` Its changes are kept: cofferdam diff ${id}` : "";
  return `The sandbox has ended (${ending})${detail ? `: ${brief(detail)}` : ""}. No other takes its place. ${next}${kept}`;
}
