import { setTimeout as sleep } from "node:timers/promises";
import type { Operator } from "../assessment/operator.ts";
import { CofferdamError } from "../errors.ts";
import { whatIsNew } from "../evidence/against.ts";
import { EVENT_TYPES, type RunEvent } from "../evidence/events.ts";
import { formatInOrder, type Node, Tree } from "../evidence/tree.ts";
import { shellWord } from "../text.ts";
import { FILES, type LogSource, pagesFrom } from "./log-source.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, printLines, toJson } from "./output.ts";

const POLL_MS = 100;

interface Flags extends ServerFlag {
  type?: string[];
  decision?: string[];
  target?: string[];
  all?: boolean;
  follow?: boolean;
  against?: string[];
  explain?: string;
  suggest?: boolean;
  json?: boolean;
}

type Filter = (event: RunEvent) => boolean;

/** A misspelt value would match nothing, and so pass for a clean run. */
function oneOf(flag: string, given: string[] | undefined, known: readonly string[]): (value?: string) => boolean {
  const values = given?.flatMap((list) => list.split(",")).map((value) => value.trim().toLowerCase());
  const unknown = values?.find((value) => !known.includes(value));
  if (unknown === undefined) return (value = "") => values?.includes(value) ?? true;
  throw new CofferdamError("log", `${shellWord(unknown)} is no ${flag}`, { fix: `Choose from: ${known.join(", ")}` });
}

function filterOf(flags: Flags): Filter {
  const isType = oneOf("type", flags.type, EVENT_TYPES);
  const isDecision = oneOf("decision", flags.decision, ["allow", "deny", "ask"]);
  const wanted = flags.target?.map((text) => text.toLowerCase().split("*"));
  const isTarget = ({ target = "", path = "", argv }: RunEvent) => {
    const subject = `${target}${path} ${Array.isArray(argv) ? argv.join(" ") : ""}`.toLowerCase();
    return wanted?.some((pieces) => pieces.every((piece) => subject.includes(piece)));
  };
  return (event) => isType(event.type) && isDecision(event.decision) && (!wanted || isTarget(event) === true);
}

function* jsonLines(events: Iterable<RunEvent>, keep: Filter): Generator<string> {
  for (const event of events) if (keep(event)) yield toJson(event);
}

function draw(events: Iterable<RunEvent>, keep: Filter, all?: boolean): Promise<void> {
  const tree = new Tree();
  for (const event of events) tree.add(event, keep(event));
  return printLines(tree.draw({ all }));
}

async function follow(next: ReturnType<LogSource["tail"]>, keep: Filter, json?: boolean): Promise<void> {
  const tree = new Tree();
  let above: Node | undefined;
  function* inOrder(events: Iterable<RunEvent>): Generator<string> {
    for (const event of events) {
      for (const node of tree.add(event, keep(event))) {
        yield formatInOrder(node, above);
        above = node;
      }
    }
  }
  let isRead = true;
  process.stdout.once("error", () => {
    isRead = false;
  });
  for (;;) {
    const { events, more, live } = await next();
    await printLines(json ? jsonLines(events, keep) : inOrder(events));
    if ((!live && !more) || !isRead) return;
    if (!more) await sleep(POLL_MS);
  }
}

async function against(operator: Operator, source: LogSource, id: string, keep: Filter, flags: Flags): Promise<number> {
  const { json, against: references = [] } = flags;
  const baselines = await Promise.all(references.map(async (reference) => (await operator.run(reference)).id));
  for (const run of [id, ...baselines]) {
    const { intact, problem } = await operator.verify(run);
    const fix = `No comparison with it can be trusted. Read it with: cofferdam log ${run}`;
    if (!intact) throw new CofferdamError("log", `the log of run ${run} is not intact: ${problem}`, { fix });
  }
  const events = await source.whole(id);
  const news = whatIsNew(events, await Promise.all(baselines.map(source.whole)));
  let count = 0;
  function* marked(): Generator<RunEvent> {
    for (const event of events) {
      const times = keep(event) ? news.get(event.seq) : undefined;
      if (times) count++;
      yield times ? { ...event, new: times } : event;
    }
  }
  const isNew: Filter = (event) => event.new !== undefined;
  await (json ? printLines(jsonLines(marked(), isNew)) : draw(marked(), isNew, true));
  const what = count === 0 ? "nothing" : count === 1 ? "1 thing" : `${count} things`;
  complain(`run ${id} did ${what} that ${baselines.join(" and ")} did not`);
  return count > 0 ? 1 : 0;
}

async function suggest(id: string, events: Iterable<RunEvent>, json?: boolean): Promise<void> {
  const suggestion = (await import("../policy/egress/suggest.ts")).suggestPolicy(events);
  if (!suggestion) complain(`run ${id} was refused nothing that a rule could allow`);
  if (json) await printLines([toJson((await import("yaml")).parse(suggestion) ?? {})]);
  else if (suggestion) await printLines(suggestion.trimEnd().split("\n"));
}

export async function log(reference: string, flags: Flags): Promise<number> {
  const operator = await operatorFor(flags);
  const source = flags.server === undefined ? FILES : pagesFrom(operator);
  const { id } = await operator.run(reference);
  const { json, explain } = flags;
  const keep = filterOf(flags);
  if (flags.against) return against(operator, source, id, keep, flags);
  const events = flags.follow ? [] : await source.whole(id);
  if (flags.follow) await follow(source.tail(id), keep, json);
  else if (flags.suggest) await suggest(id, events, json);
  else if (explain !== undefined)
    await (await import("./log-explain.ts")).explain(operator, id, events, { ...flags, explain });
  else await (json ? printLines(jsonLines(events, keep)) : draw(events, keep, flags.all));
  // Last, where a person sees it.
  const { intact, problem } = await operator.verify(id);
  if (!intact) complain(`the log of run ${id} is NOT intact: ${problem}`);
  return 0;
}
