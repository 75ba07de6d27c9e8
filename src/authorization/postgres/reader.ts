/** Remembers what the parser has read, and sees to it that parsing leaves the supervisor time for other work. */
import { setTimeout as sleep } from "node:timers/promises";
import { parse, type Reading } from "./parse.ts";

const CACHE = { entries: 2048, longestText: 4096 };
/** A longer text goes to a thread. One of this length takes the parser some tens of milliseconds at worst. */
const LONGEST_INLINE = 16 * 1024;
/** After this much parsing without a break, a run rests for as long as it took. */
const SLICE_MS = 10;

/** Where none of these occurs, a quote always starts or ends a name or a string: no escapes, dollar quotes or comments. */
const INTRICATE = /[\\&]|\$(?!\d)|--|\/\*/;
const TOKEN = /("[^"]*")|(')[^']*'|(?<![\w$.\x80-\uffff])\d{1,9}(?![\w$.\x80-\uffff])/g;

/** The text with its strings emptied and its plain integers zeroed. */
function shapeOf(text: string): string | undefined {
  if (INTRICATE.test(text)) return undefined;
  return text.replace(TOKEN, (_token, name, quote) => name ?? (quote ? "''" : "0"));
}

/** One run's. No cache is shared between runs, so none can tell by timing what another has sent. */
export class Reader {
  readonly #byText = new Map<string, Reading>();
  readonly #byShape = new Map<string, Reading>();
  /** Time spent on parsing, less the time since. */
  #debt = 0;
  #lastParsed = 0;
  #turn: Promise<unknown> = Promise.resolve();

  read(text: string): Reading | Promise<Reading> {
    if (text.length > LONGEST_INLINE) return this.#inTurn(async () => (await import("./thread.ts")).thread.parse(text));
    const short = text.length <= CACHE.longestText;
    const shape = short ? shapeOf(text) : undefined;
    const known = (shape !== undefined && this.#byShape.get(shape)) || this.#byText.get(text);
    if (known) return known;
    if (this.#owed() <= SLICE_MS) return this.#parse(text, shape);
    return this.#inTurn(() => sleep(this.#owed()).then(() => this.#parse(text, shape)));
  }

  #owed = () => Math.max(0, this.#debt - (performance.now() - this.#lastParsed));

  /** However many connections a run has, it takes one place in a queue that it shares with others. */
  #inTurn(read: () => Promise<Reading>): Promise<Reading> {
    const reading = this.#turn.then(read);
    this.#turn = reading;
    return reading;
  }

  #parse(text: string, shape: string | undefined): Reading {
    const [owed, start] = [this.#owed(), performance.now()];
    const reading = parse(text);
    this.#lastParsed = performance.now();
    this.#debt = owed + this.#lastParsed - start;
    if (text.length > CACHE.longestText || "problem" in reading) return reading;
    const general = shape !== undefined && reading.statements.every((statement) => statement.general);
    const cache = general ? this.#byShape : this.#byText;
    if (cache.size >= CACHE.entries) cache.clear();
    cache.set(general ? shape : text, reading);
    return reading;
  }
}
