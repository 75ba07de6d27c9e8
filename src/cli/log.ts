import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError } from "../errors.ts";
import { whatIsNew } from "../evidence/against.ts";
import { EVENT_TYPES, type RunEvent } from "../evidence/events.ts";
import { logPath } from "../evidence/head.ts";
import { LogCursor, type OnDamage, readEvents } from "../evidence/read.ts";
import { formatInOrder, type Node, Tree } from "../evidence/tree.ts";
import { verifyLog } from "../evidence/verify.ts";
import { findRun } from "../sandbox/runs.ts";
import { printable, shellWord } from "../text.ts";
import { complain, printLines, toJson } from "./output.ts";

const POLL_MS = 100;
const MOST_DAMAGE_LISTED = 5;

interface Flags {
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

function reportDamage(live: boolean): OnDamage {
  let count = 0;
  return (line, kind) => {
    if (kind === "torn" && !live) complain(`line ${line}, the last, is torn and is left out`);
    if (kind === "torn" || ++count > MOST_DAMAGE_LISTED + 1) return;
    complain(count > MOST_DAMAGE_LISTED ? "more lines are damaged" : `line ${line} is damaged and is left out`);
  };
}

function* jsonLines(events: Iterable<RunEvent>, keep: Filter): Generator<string> {
  for (const event of events) if (keep(event)) yield toJson(event);
}

function draw(events: Iterable<RunEvent>, keep: Filter, all?: boolean): Promise<void> {
  const tree = new Tree();
  for (const event of events) tree.add(event, keep(event));
  return printLines(tree.draw({ all }));
}

async function follow(id: string, keep: Filter, json?: boolean): Promise<void> {
  const cursor = new LogCursor(logPath(id), reportDamage(true));
  const tree = new Tree();
  let above: Node | undefined;
  function* inOrder(): Generator<string> {
    for (const event of cursor.read()) {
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
    // Asked first, so that what is written as the run ends is still read.
    const { live } = findRun(id);
    await printLines(json ? jsonLines(cursor.read(), keep) : inOrder());
    if (!live || !isRead) return;
    await sleep(POLL_MS);
  }
}

async function against(id: string, references: string[], keep: Filter, { json }: Flags): Promise<number> {
  const baselines = references.map((reference) => findRun(reference).id);
  for (const run of [id, ...baselines]) {
    const { intact, problem } = verifyLog(run);
    const fix = `No comparison with it can be trusted. Read it with: cofferdam log ${run}`;
    if (!intact) throw new CofferdamError("log", `the log of run ${run} is not intact: ${problem}`, { fix });
  }
  const read = (run: string) => readEvents(logPath(run));
  const news = whatIsNew(read(id), baselines.map(read));
  let count = 0;
  function* marked(): Generator<RunEvent> {
    for (const event of read(id)) {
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
  else if (suggestion) await printLines(suggestion.trimEnd().split("\n").map(printable));
}

export async function log(reference: string, flags: Flags): Promise<number> {
  const { id, live } = findRun(reference);
  const { json, explain } = flags;
  const keep = filterOf(flags);
  if (flags.against) return against(id, flags.against, keep, flags);
  const events = readEvents(logPath(id), reportDamage(live));
  if (flags.follow) await follow(id, keep, json);
  else if (flags.suggest) await suggest(id, events, json);
  else if (explain !== undefined) await (await import("./log-explain.ts")).explain(id, events, { ...flags, explain });
  else await (json ? printLines(jsonLines(events, keep)) : draw(events, keep, flags.all));
  // Last, where a person sees it.
  const { intact, problem } = verifyLog(id);
  if (!intact) complain(`the log of run ${id} is NOT intact: ${problem}`);
  return 0;
}
