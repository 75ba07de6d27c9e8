import type { KeyObject } from "node:crypto";
import { closeSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import type { EventInput, RunEvent } from "./events.ts";
import { FOLD, Folder } from "./fold.ts";
import { chain, encodeHead, type Head, headPath, LOG_VERSION, logPath, signingKey } from "./head.ts";
import { redact } from "./redact.ts";

/** A signature costs as much as a request, so allowed traffic shares one. Anything else is signed at once. */
const SIGN_WITHIN_MS = 100;
const LARGEST_LOG = 1024 ** 3;

function unwritable(path: string, cause: unknown): CofferdamError {
  return new CofferdamError("log", `cannot write the log ${path}: ${messageOf(cause)}`, {
    fix: "Nothing runs unrecorded. Free some space there, or set COFFERDAM_HOME to a directory that you can write.",
    cause,
  });
}

/** Hears a live log. It is called before `record` returns, so before the action, and may itself record. */
export interface Listener {
  /** Every event that is written, in order. If this throws, the run fails. */
  event(event: RunEvent): void;
  /** A refusal that is only counted for now. An event with a `count` follows for it. */
  folded?(event: EventInput): void;
}

export type LogOwner = Listener & { failure(error: CofferdamError): void };

/** Stores an event elsewhere, with its line and the head that ends in it, before it returns. If it throws, the run fails. */
export type Copy = (event: RunEvent, line: string, head: string) => void;

/** Appends one run's events to its hash-chained log. */
export class EventLog {
  /** Gives each log that this process opens a copy, which hears of an event before the file does. */
  static copyFor: (() => Copy) | undefined;
  /** The cause of events that name none. */
  parent = 1;
  /** The cause of steps that name none: `run.start`, or the task under it that holds the sandbox's trigger. */
  root = 1;
  readonly path: string;
  readonly #head: Head;
  readonly #key: KeyObject;
  readonly #files: { log: number; head: number };
  readonly #copy = EventLog.copyFor?.();
  readonly #folder = new Folder();
  readonly #listeners = new Set<Listener>();
  /** What listeners record waits here, so that each of them hears events in order. */
  readonly #unheard: RunEvent[] = [];
  readonly #onFailure: (error: CofferdamError) => void;
  #signing: NodeJS.Timeout | undefined;
  #folding: NodeJS.Timeout | undefined;
  #size = 0;
  #failure: CofferdamError | undefined;

  constructor(run: string, listener: LogOwner) {
    this.path = logPath(run);
    this.#listeners.add(listener);
    this.#onFailure = listener.failure;
    this.#head = { version: LOG_VERSION, run, seq: 0, hash: "", state: "open" };
    const opened: number[] = [];
    const open = (path: string, flags: string) => opened[opened.push(openSync(path, flags, 0o600)) - 1] as number;
    try {
      this.#key = signingKey(run);
      mkdirSync(dirname(headPath(run)), { recursive: true, mode: 0o700 });
      this.#files = { head: open(headPath(run), "wx"), log: open(this.path, "ax") };
      this.#sign();
    } catch (cause) {
      for (const file of opened) closeSync(file);
      throw unwritable(this.path, cause);
    }
  }

  /** The `seq` of the last event. */
  get seq(): number {
    return this.#head.seq;
  }

  /** Gives the function that stops listening. */
  listen(listener: Listener): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** A `Recorder`. */
  readonly record = (event: EventInput): number => {
    if (this.#failure) throw this.#failure;
    if (event.decision === "deny" && event.count === undefined) {
      this.#folding ??= this.#later(() => this.#unfold(), FOLD.periodMs);
      if (!this.#folder.admits(event)) {
        for (const listener of this.#listeners) listener.folded?.(event);
        return event.parent ?? this.parent;
      }
    }
    const seq = this.#head.seq + 1;
    this.#guarded(() => {
      this.#append(event);
      if (event.decision === "allow") this.#signing ??= this.#later(() => this.#sign(), SIGN_WITHIN_MS);
      else this.#sign();
    });
    return seq;
  };

  /** For what has happened already, and so cannot be stopped. It never throws: the listener hears of a failure. */
  readonly note = (event: EventInput): void => {
    try {
      this.record(event);
    } catch {}
  };

  /** Writes the last event. A log that has failed is sealed as a crash, which takes no room on the disk. */
  close(last: EventInput): void {
    try {
      if (this.#failure) return;
      this.#guarded(() => {
        this.#unfold();
        this.#failure = new CofferdamError("log", "the run has ended");
        this.#head.state = "ended";
        this.#append(last);
        this.#sign();
      });
    } finally {
      clearTimeout(this.#signing);
      clearTimeout(this.#folding);
      if (this.#head.state === "open") this.#seal();
      for (const file of Object.values(this.#files)) closeSync(file);
    }
  }

  #seal(): void {
    this.#head.state = "crashed";
    try {
      this.#sign();
    } catch {
      // The listener has been told that the log cannot be written.
    }
  }

  #guarded(action: () => void): void {
    try {
      action();
    } catch (cause) {
      this.#failure = unwritable(this.path, cause);
      this.#onFailure(this.#failure);
      throw this.#failure;
    }
  }

  #later(action: () => void, delay: number): NodeJS.Timeout {
    return setTimeout(() => {
      try {
        if (!this.#failure) this.#guarded(action);
      } catch {
        // The listener has been told.
      }
    }, delay).unref();
  }

  #append(input: EventInput): void {
    const head = this.#head;
    const { type, parent = this.parent } = input;
    const event: RunEvent = { seq: head.seq + 1, time: new Date().toISOString(), run: head.run, type, parent };
    for (const name in input) if (!(name in event)) event[name] = input[name];
    redact(event);
    const text = JSON.stringify(event);
    const hash = chain(head.hash, text);
    const line = `${text.slice(0, -1)},"hash":"${hash}"}\n`;
    const size = Buffer.byteLength(line);
    this.#size += size;
    if (this.#size > LARGEST_LOG) throw new Error("it has reached its limit of 1GiB");
    this.#copy?.(event, line, encodeHead({ ...head, seq: event.seq, hash }, this.#key));
    if (writeSync(this.#files.log, line) < size) throw new Error("the disk is full");
    head.seq = event.seq;
    head.hash = hash;
    event.hash = hash;
    if (this.#unheard.push(event) > 1) return;
    for (const next of this.#unheard) for (const listener of this.#listeners) listener.event(next);
    this.#unheard.length = 0;
  }

  #sign(): void {
    clearTimeout(this.#signing);
    this.#signing = undefined;
    writeSync(this.#files.head, encodeHead(this.#head, this.#key), 0);
  }

  #unfold(): void {
    clearTimeout(this.#folding);
    this.#folding = undefined;
    for (const event of this.#folder.drain()) this.#append(event);
    this.#sign();
  }
}
