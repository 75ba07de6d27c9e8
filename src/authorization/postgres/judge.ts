/** Puts one connection's statements to the decision point, and logs them. */
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize, Question, SqlAction, Verdict } from "../../policy/actions.ts";
import type { Destination } from "../../policy/ports.ts";
import { loggable } from "../loggable.ts";
import { keyOf } from "./catalog.ts";
import type { Deed } from "./classify.ts";
import { Problem } from "./problem.ts";

/** Each costs a decision. */
const MOST_DEEDS = 1000;
/** A read that is repeated within this time is counted: a line for each would fill the log in minutes. */
const FOLD_MS = 1000;

export interface Place {
  destination: Destination;
  database: string;
  /** The event of the login. */
  parent: number | undefined;
}

interface Repeats {
  question: Pick<Question, "actions" | "target">;
  verdict: Verdict;
  count: number;
}

const changesNothing = ({ effect }: Deed) => effect === "read" || effect === "session";

/** Such as `DROP TABLE users`. It leads with what changes something. */
function targetOf(deeds: Deed[]): string {
  const changing = deeds.filter((deed) => !changesNothing(deed));
  const parts = (changing.length > 0 ? changing : deeds).map(({ command, tables }) =>
    `${command} ${tables.slice(0, 20).join(", ")}`.trimEnd(),
  );
  const target = parts.join("; ");
  return target.length > 200 ? `${target.slice(0, 199)}…` : target;
}

export class Judge {
  readonly #authorize: Authorize;
  readonly #record: Recorder;
  readonly #place: Place;
  readonly #repeats = new Map<string, Repeats>();
  #timer: NodeJS.Timeout | undefined;

  constructor(authorize: Authorize, record: Recorder, place: Place) {
    this.#authorize = authorize;
    this.#record = record;
    this.#place = place;
  }

  /** Every execution is decided, even one that is only counted. */
  decide(deeds: Deed[], shown: Question["shown"], signal: AbortSignal): Verdict | Promise<Verdict> {
    if (deeds.length > MOST_DEEDS) {
      throw new Problem("tooLarge", `the text does over ${MOST_DEEDS} different things`, { hint: "Split it up." });
    }
    const { destination, database, parent } = this.#place;
    const key = deeds.every(changesNothing) ? deeds.map(keyOf).join() : "";
    const repeats = this.#repeats.get(key);
    const question = repeats?.question ?? {
      actions: deeds.map((deed): SqlAction => ({ kind: "sql", ...destination, database, ...deed })) as [SqlAction],
      target: targetOf(deeds),
    };
    const { actions, target } = question;
    const verdict = this.#authorize({ actions, target, shown, parent, signal, logsOutcome: repeats !== undefined });
    if (verdict instanceof Promise) return repeats ? verdict.then((answer) => this.#log(question, answer)) : verdict;
    if (repeats) {
      if (!verdict.allowed) return this.#log(question, verdict);
      repeats.count++;
    } else if (key && verdict.allowed) {
      this.#repeats.set(key, { question, verdict, count: 0 });
      this.#timer ??= setTimeout(() => this.flush(), FOLD_MS).unref();
    }
    return verdict;
  }

  /** For what is refused before any decision. */
  refused({ message: reason }: Problem): void {
    const { destination, parent } = this.#place;
    const target = `${destination.host}:${destination.port}`;
    this.#record({ type: "tool", protocol: "postgres", decision: "deny", target, reason, parent });
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    try {
      for (const { question, verdict, count } of this.#repeats.values()) if (count) this.#log(question, verdict, count);
    } catch {
      // A log that fails ends the run by itself.
    }
    this.#repeats.clear();
  }

  #log({ actions, target }: Repeats["question"], { allowed, reason, seq }: Verdict, count?: number): Verdict {
    const event = { target, actions: loggable(actions), reason, count, parent: seq };
    return { allowed, reason, seq: this.#record({ type: "tool", decision: allowed ? "allow" : "deny", ...event }) };
  }
}
