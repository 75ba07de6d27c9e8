import type { EventInput } from "./events.ts";

/**
 * In each period, and for each type of event: how often one is written out, how many different ones, how many more
 * that are new in some wider respect, and how many of the last that were held back.
 */
export const FOLD = { periodMs: 10_000, alike: 20, kinds: 1000, novel: 50, last: 16 };
/** Each time that so much has been written, those numbers are halved. So no flood, however long, fills the log. */
const HALVED_EVERY = 16 * 1024 ** 2;
/** After so many halvings a period holds a few events, and those that are longer than this are only counted. */
const FLOOR = { halvings: 10, longest: 1024 };
/** Roughly what a line holds beside the event's own texts. */
const LINE = 250;

interface Kind {
  event: EventInput;
  written: number;
  held: number;
}

/** Its domain, or its first two directories. */
function familyOf(target: string): string {
  if (target.startsWith("/")) return target.split("/").slice(0, -1).slice(0, 3).join("/");
  const labels = target.replace(/:\d+$/, "").split(".");
  return (/^\d+$/.test(labels.at(-1) ?? "") ? labels.slice(0, 2) : labels.slice(-2)).join(".");
}

/** The respects in which an event can be new. A flood that varies in one does not use up the others. */
function respectsOf({ decision, action, reason, program, target = "" }: EventInput): string[] {
  return [`${decision} ${action}`, `${reason}`, `${program}`, familyOf(target)];
}

function summaryOf({ event, held }: Kind): EventInput {
  const { type, action, decision, target, reason, rule, program, argv, routine, witness } = event;
  // With several, no one process or cause is theirs.
  const shared = { type, action, decision, target, reason, rule, program, argv, routine, witness };
  return { ...(held === 1 ? event : shared), count: held };
}

/** One period's events of one type. */
class Period {
  readonly #kinds = new Map<string, Kind>();
  readonly #last = new Map<string, Kind>();
  readonly #respects: Set<string>[] = [];
  readonly #others: EventInput & { count: number };

  constructor({ type, decision, routine }: EventInput) {
    const reason = `too many ${decision === "deny" ? "refusals " : ""}to list`;
    this.#others = { type, decision, target: "*", reason, routine, count: 0 };
  }

  admits(key: string, event: EventInput, share: number): boolean {
    let kind = this.#kinds.get(key);
    if (!kind && (this.#isNovel(event, share) || this.#kinds.size < FOLD.kinds * share)) {
      kind = { event, written: 0, held: 0 };
      this.#kinds.set(key, kind);
    }
    if (kind && kind.written < FOLD.alike * share) return ++kind.written > 0;
    if (kind) kind.held++;
    else this.#keepAmongLast(key, event, share);
    return false;
  }

  /** Holds an event back without keeping anything of it. */
  count(): false {
    this.#others.count++;
    return false;
  }

  #isNovel(event: EventInput, share: number): boolean {
    let isNovel = false;
    for (const [index, value] of respectsOf(event).entries()) {
      this.#respects[index] ??= new Set();
      const seen = this.#respects[index];
      if (seen.has(value) || seen.size >= Math.max(FOLD.novel * share, 2)) continue;
      seen.add(value);
      isNovel = true;
    }
    return isNovel;
  }

  #keepAmongLast(key: string, event: EventInput, share: number): void {
    const held = (this.#last.get(key)?.held ?? 0) + 1;
    this.#last.delete(key);
    this.#last.set(key, { event, written: 0, held });
    for (const [oldest, kind] of this.#last) {
      if (this.#last.size <= Math.max(FOLD.last * share, 1)) break;
      this.#last.delete(oldest);
      this.#others.count += kind.held;
    }
  }

  counts(): EventInput[] {
    const summaries = (kinds: Map<string, Kind>) => [...kinds.values()].filter(({ held }) => held > 0).map(summaryOf);
    return [...summaries(this.#kinds), ...(this.#others.count > 0 ? [this.#others] : []), ...summaries(this.#last)];
  }
}

/** Keeps a flood from filling the disk. What it holds back is counted, and written at the period's end. */
export class Folder {
  readonly #periods = new Map<string, Period>();
  /** By type, so that a flood of one costs the others nothing. */
  readonly #written = new Map<string, number>();

  /** Whether to write this event now. */
  admits(event: EventInput): boolean {
    const { type, decision, routine, action, target, reason, program, argv } = event;
    const group = `${type} ${decision} ${routine}`;
    const period = this.#periods.get(group) ?? new Period(event);
    this.#periods.set(group, period);
    const written = this.#written.get(group) ?? 0;
    const key = JSON.stringify([action, target, reason, program, argv]);
    const halvings = Math.min(Math.floor(written / HALVED_EVERY), FLOOR.halvings);
    if (halvings === FLOOR.halvings && key.length > FLOOR.longest) return period.count();
    if (!period.admits(key, event, 0.5 ** halvings)) return false;
    this.#written.set(group, written + LINE + JSON.stringify(event).length);
    return true;
  }

  /** Ends the period, and gives one event with a `count` for each kind that was held back. */
  drain(): EventInput[] {
    const counts = [...this.#periods.values()].flatMap((period) => period.counts());
    this.#periods.clear();
    return counts;
  }
}
