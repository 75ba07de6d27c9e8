/** Matches the server's replies to the messages that it was sent, and so knows the state of its side. */
import type { Change } from "./names.ts";

/** The replies that end a message of each type. */
const ENDS: Record<string, string> = { P: "1", B: "2", C: "3", D: "Tn", E: "CIs", Q: "Z", F: "Z", S: "Z" };
const NONE = Buffer.alloc(0);

export interface Entry {
  type: string;
  /** One place for each of a Query's statements, or the one of another message. */
  changes?: (Change | undefined)[];
  /** Whether it runs SQL. */
  runs?: boolean;
  /** How many `COPY FROM STDIN` it has yet to begin. */
  copies?: number;
  /** It is sent to fail: the client gets `frame` in place of the error that quotes `mark`. */
  refusal?: { mark: string; frame: Buffer };
  /** It is the gate's own, and the client gets none of its replies but an error. Hears the value in a row. */
  own?: (value: string) => void;
  /** Its portal has more rows to give. */
  suspended?(): void;
}

export class Ledger {
  /** Counts the points at which the server recovers from an error. */
  batch = 0;
  /** After an error in the extended protocol, the server ignores everything up to a Sync. */
  skipping = false;
  /** The server awaits the data of a COPY. */
  copying = false;
  /** What a cancel request must quote. */
  key: Buffer | undefined;
  /** The settings as of the last ReadyForQuery. */
  readonly reported = new Map<string, string>();
  /** The login ends as a Sync does. */
  readonly #pending: Entry[] = [{ type: "S" }];
  readonly #transactionEnded: () => void;
  /** How many of the first entry's changes are settled. */
  #step = 0;

  constructor(transactionEnded: () => void) {
    this.#transactionEnded = transactionEnded;
  }

  get pending(): number {
    return this.#pending.length;
  }

  /** How the server will read the next message is not known yet. */
  get mayCopy(): boolean {
    return !this.copying && Boolean(this.#pending.at(-1)?.copies);
  }

  expect(entry: Entry): void {
    this.#pending.push(entry);
    if (ENDS[entry.type] === "Z") this.batch++;
    if (entry.type === "S") this.skipping = false;
  }

  needs(type: string): boolean {
    return type === "Z" || type === "E" || type === "S" || type === "K" || this.#pending[0]?.own !== undefined;
  }

  /** Gives what the client gets in its place, if anything. It throws at a reply that nothing has asked for. */
  hear(type: string, body: Buffer | undefined): Buffer | undefined {
    const first = this.#pending[0];
    if (type === "D" && !first?.own) return undefined;
    if (type === "E") return this.#failed(first, body);
    if (type === "K") this.key = body && Buffer.from(body);
    if (type === "S" && body) this.reported.set(...(body.toString().split("\0", 2) as [string, string]));
    if ("NASK".includes(type)) return undefined;

    if (type === "D") first?.own?.(body?.toString("utf8", 6) ?? "");
    else if (first && ENDS[first.type]?.includes(type)) this.#ended(first, type, body);
    else if (first?.type === "Q" && type === "C") first.changes?.[this.#step++]?.("done");
    else if (first?.copies && type === "G") {
      first.copies--;
      this.copying = true;
    } else if (!first || !"TtIHdcV".includes(type)) throw new Error("the server's replies are out of step");
    return first?.own && NONE;
  }

  #ended(entry: Entry, type: string, body: Buffer | undefined): void {
    if (type === "s") entry.suspended?.();
    this.#settle(type === "Z" ? "failed" : "done");
    if (type === "Z" && body?.toString("latin1") === "I") this.#transactionEnded();
  }

  #settle(outcome: "done" | "failed"): void {
    const { changes = [] } = this.#pending.shift() as Entry;
    for (; this.#step < changes.length; this.#step++) changes[this.#step]?.(outcome);
    this.#step = 0;
  }

  #failed(entry: Entry | undefined, body: Buffer | undefined): Buffer | undefined {
    this.copying = false;
    if (!entry) return undefined;
    // A PREPARE lasts even if the commit after it fails, and its completion is then never reported.
    if (entry.runs) entry.changes?.[this.#step++]?.("unsure");
    if (ENDS[entry.type] !== "Z") {
      while (this.#pending[0] && this.#pending[0].type !== "S") this.#settle("failed");
      this.skipping = this.#pending.length === 0;
    }
    return entry.refusal && body?.includes(entry.refusal.mark) ? entry.refusal.frame : undefined;
  }
}
