import { CofferdamError } from "../errors.ts";
import type { RunEvent } from "../evidence/events.ts";
import { Tree } from "../evidence/tree.ts";
import type { Operator } from "../sandbox/control/operator.ts";
import { shellWord } from "../text.ts";
import { printLines, toJson } from "./output.ts";

const SHOWN_APART = /^(?:seq|run|parent|type|decision|reason|rule|fix|grants)$/;

function* draw(events: RunEvent[], all?: boolean): Generator<string> {
  const tree = new Tree();
  // The first is the root of this drawing, and is no orphan.
  for (const [index, event] of events.entries()) tree.add(index ? event : { ...event, parent: event.seq });
  yield* tree.draw({ all });
}

function* ruling({ decision, reason, rule, fix }: RunEvent): Generator<string> {
  if (!decision && !reason) return;
  const verb = decision && { allow: "Allowed", deny: "Refused", ask: "Held for a person" }[decision];
  yield* ["", `${verb ?? "Why"}: ${reason ?? "no reason was recorded"}`];
  if (rule && decision === "deny") yield `To allow it: --allow ${shellWord(String(rule))}`;
  if (fix) yield String(fix);
}

/** One event in full, the chain that led to it, and what it caused. */
export async function explain(
  operator: Operator,
  run: string,
  events: Iterable<RunEvent>,
  flags: { explain: string; all?: boolean; json?: boolean },
) {
  const chain = /^\d{1,15}$/.test(flags.explain) ? await operator.chain(run, Number(flags.explain)) : [];
  const event = chain.at(-1);
  if (!event) {
    const fix = `Give a number from the first column of: cofferdam log ${run}`;
    throw new CofferdamError("log", `run ${run} has no event ${shellWord(flags.explain)}`, { fix });
  }
  const caused = new Set([event.seq]);
  const followed: RunEvent[] = [];
  let end: RunEvent | undefined;
  for (const later of events) {
    if (later.type === "run.end") end = later;
    if (later.seq <= event.seq || !caused.has(later.parent)) continue;
    caused.add(later.seq);
    followed.push(later);
  }
  if (flags.json) return printLines([toJson({ event, chain: chain.slice(0, -1), followed, end })]);
  const fields = Object.entries(event).filter(([name]) => !SHOWN_APART.test(name));
  await printLines([
    `Event ${event.seq} of run ${run}: ${event.type}`,
    ...fields.map(
      ([name, value]) => `  ${name.padEnd(12)} ${typeof value === "string" ? value : JSON.stringify(value)}`,
    ),
    ...ruling(event),
    ...["", "What led to it:", ...draw(chain, true)],
    ...(followed.length > 0
      ? ["", "What it caused:", ...draw([event, ...followed], flags.all)]
      : ["", "It caused no other event."]),
    ...(end && end.seq !== event.seq ? ["", "How the run ended:", ...draw([end])] : []),
  ]);
}
