import { MARKS, type Mark } from "../../authorization/marks.ts";
import { logPath } from "../../evidence/head.ts";
import { parseEvent, readLines } from "../../evidence/read.ts";
import { findRun } from "./runs.ts";

/** What an ended run had read. Its files may hold that, so the run that continues it starts with the same marks. */
export function marksOf(reference: string): Mark[] {
  const found = new Set<unknown>();
  for (const line of readLines(logPath(findRun(reference).id))) {
    const event = line.includes('"mark"') ? parseEvent(line) : undefined;
    if (event?.type === "policy" && event.action === "mark") found.add(event.mark);
  }
  return MARKS.filter((mark) => found.has(mark));
}
