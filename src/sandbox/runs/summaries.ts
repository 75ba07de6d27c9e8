/** What a list of runs shows of each, and one page of a run's log. */
import { statSync } from "node:fs";
import type { RunEvent } from "../../evidence/events.ts";
import { logPath } from "../../evidence/head.ts";
import { parseEvent, readLines } from "../../evidence/read.ts";
import { Workspace } from "../../state/workspace/index.ts";
import type { EventPage, EventQuery, RunSummary } from "../control/operator.ts";
import { type RunInfo, runDirectory, workspaceOf } from "./runs.ts";

const PAGE = { usual: 1000, most: 10_000, bytes: 4 << 20 };
/** A run that starts no program, such as one that only judges tool calls, is not read to its end. */
const OPENING = 200;

export interface Opening {
  start?: RunEvent;
  command?: string[];
  emulated?: true;
}

/** A damaged or missing log is for `verify` to report, and must not hide the run. */
export function openingOf(id: string): Opening {
  const opening: Opening = {};
  let lines = 0;
  try {
    for (const line of readLines(logPath(id))) {
      const event = parseEvent(line);
      if (event?.type === "run.start") opening.start ??= event;
      if (event?.emulated) opening.emulated = true;
      if (event?.type === "exec" && Array.isArray(event.argv)) return { ...opening, command: event.argv.map(String) };
      if (++lines === OPENING) break;
    }
  } catch {}
  return opening;
}

const text = (value: unknown) => (typeof value === "string" ? value : undefined);

export function summarize(id: string, live: RunInfo | undefined, { start, command, emulated }: Opening): RunSummary {
  if (live) return { ...live, status: live.paused ? "paused" : "live", command };
  const directory = runDirectory(id);
  return {
    id,
    status: Workspace.exists(workspaceOf(directory)) ? "unapplied" : "ended",
    started: start?.time ?? (statSync(directory, { throwIfNoEntry: false })?.mtime ?? new Date(0)).toISOString(),
    isolation: text(start?.isolation) as RunInfo["isolation"] | undefined,
    ...{ tenant: text(start?.tenant), agent: text(start?.agent), task: text(start?.task) },
    ...{ workspace: text(start?.workspace), emulated, command },
  };
}

const whole = (value: number | undefined) => (Number.isSafeInteger(value) ? Math.max(0, value as number) : undefined);

/** `live` must have been found out before this reads, or a run's last events could fall between the two. */
export function pageOf(id: string, live: boolean, query: EventQuery): EventPage {
  const limit = Math.min(whole(query.limit) || PAGE.usual, PAGE.most);
  const after = whole(query.after) ?? 0;
  const page: EventPage = { events: [], cursor: whole(query.cursor) ?? 0, more: false, live, damaged: 0, torn: false };
  const lines = readLines(logPath(id), page.cursor);
  try {
    for (let bytes = 0; page.events.length < limit && bytes < PAGE.bytes; ) {
      const { value: line, done } = lines.next();
      if (done) return { ...page, torn: !live && line.toString().trim() !== "" };
      page.cursor += line.length + 1;
      const event = parseEvent(line);
      // What is passed over counts too, or one page could read all of a long log.
      bytes += line.length;
      if (event && after > 0 && event.seq <= after) continue;
      if (event) page.events.push(event);
      else if (line.toString().trim()) page.damaged++;
    }
    return { ...page, more: true };
  } finally {
    lines.return(Buffer.alloc(0));
  }
}
