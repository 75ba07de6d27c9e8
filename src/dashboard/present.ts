/** Cuts what an operator gives down to what a page can hold. A sandbox chooses how much there is. */
import type { RunSummary, Work } from "../assessment/operator.ts";
import { describeEvent } from "../evidence/chain.ts";
import type { RunEvent } from "../evidence/events.ts";
import type { ShownChange } from "../state/workspace/apply/shown.ts";
import { describeLeftOut } from "../state/workspace/review/left-out.ts";
import { shellWord } from "../text.ts";
import type { DiffView, FileView, Row, RunView, Step } from "./wire.ts";

const MOST = { command: 300, label: 40, names: 20, firstSteps: 10, lastSteps: 40 };
/** In lines of a patch: of a file among others, of all of them, and of a file that is asked for by itself. */
const LINES = { each: 500, all: 5000, alone: 20_000 };
/** A longer line counts as several. */
const LINE_LENGTH = 200;

export function runView({ pid: _, command = [], ...run }: RunSummary): RunView {
  return { ...run, command: command.map(shellWord).join(" ").slice(0, MOST.command) };
}

export function rowOf(event: RunEvent): Row {
  const { seq, parent, time, type, decision, routine } = event;
  return {
    ...{ seq, parent, time: time.slice(0, MOST.label), type: type.slice(0, MOST.label) },
    decision: decision?.slice(0, MOST.label),
    text: describeEvent({ ...event, type: "" as RunEvent["type"], decision: undefined }),
    routine: routine ? true : undefined,
  };
}

export function stepsOf(chain: RunEvent[]): Step[] {
  const skipped = chain.length - MOST.firstSteps - MOST.lastSteps;
  if (skipped <= 0) return chain.map(rowOf);
  const last = chain
    .slice(-MOST.lastSteps)
    .map((event, at) => ({ ...rowOf(event), skipped: at ? undefined : skipped }));
  return [...chain.slice(0, MOST.firstSteps).map(rowOf), ...last];
}

/** Gives the file, and how many lines of `room` it took. */
function fileView({ patch, ...change }: ShownChange, room: number): [FileView, number] {
  const counts = { added: 0, removed: 0 };
  let [used, end, isInHunk] = [0, 0, false];
  for (const { 0: line, index } of patch.matchAll(/[^\n]*\n/g)) {
    isInHunk = line.startsWith("@@") || (isInHunk && !line.startsWith("diff "));
    if (isInHunk && line.startsWith("+")) counts.added++;
    if (isInHunk && line.startsWith("-")) counts.removed++;
    if (used >= room) continue;
    end = index + Math.min(line.length, (room - used) * LINE_LENGTH);
    used += Math.ceil((end - index) / LINE_LENGTH);
  }
  const why = change.leftOut && describeLeftOut(change.leftOut);
  return [{ ...change, ...counts, why, patch: patch.slice(0, end), cut: end < patch.length || undefined }, used];
}

export function diffView({ workspace, changes }: Work<ShownChange>, alone: boolean): DiffView {
  const isFile = ({ git, leftOut }: ShownChange) => !git && (!leftOut || leftOut === "held" || leftOut === "in-use");
  let room = LINES.all;
  const files = changes.filter(isFile).map((change) => {
    const [file, used] = fileView(change, alone ? LINES.alone : Math.min(room, LINES.each));
    room -= used;
    return file;
  });
  const rest = changes.filter((change) => !isFile(change));
  const leftOut = [...new Set(rest.flatMap((change) => change.leftOut ?? []))].map((reason) => {
    const names = new Set(rest.flatMap((change) => (change.leftOut === reason ? (change.under ?? change.path) : [])));
    return { why: describeLeftOut(reason), names: [...names].slice(0, MOST.names), count: names.size };
  });
  const data = rest.filter((change) => !change.leftOut);
  const git = {
    paths: data.map(({ path }) => path),
    stamps: data.flatMap(({ stamp }) => stamp ?? []),
    refs: data.filter(({ path }) => /\/(refs\/|HEAD$|index$)/.test(path) && !path.includes("/logs/")),
  };
  return { workspace, files, leftOut, git: data.length > 0 ? git : undefined };
}
