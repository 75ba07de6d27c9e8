/** Decides what becomes of each of a client's messages. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { frame } from "../../postgres-wire.ts";
import { Catalog, type Plan, sizeOf } from "./catalog.ts";
import type { Statement } from "./classify.ts";
import { effectOfFunction, FAST_PATH } from "./functions.ts";
import type { Message } from "./inbox.ts";
import type { Judge } from "./judge.ts";
import { type Entry, Ledger } from "./ledger.ts";
import { readBind, readCall, readExecute, readParse, readQuery, readSubject, showValues } from "./messages.ts";
import { NOT_YET } from "./names.ts";
import type { Reading } from "./parse.ts";
import { Problem } from "./problem.ts";
import type { Reader } from "./reader.ts";
import { askFor, dependsOnSettings, LEXICAL_SETTINGS, requireSameReading } from "./settings.ts";

const MOST_PENDING = 1024;
const FLUSH = frame("H");

/** What a session needs of its connection. */
export interface Line {
  send(bytes: Buffer): void;
  /** Settles once the condition holds after some reply of the server's. It never does if the connection ends first. */
  until(condition: () => boolean): Promise<void>;
  hasRoom(bytes: number): boolean;
  /** For the person who is asked. */
  database: string;
}

/** A promise holds up the messages behind this one. */
type Handled = Promise<void> | void;

const newMark = () => `cofferdam_refused_${randomBytes(8).toString("hex")}`;

export class Session {
  readonly catalog = new Catalog();
  readonly ledger = new Ledger(() => this.catalog.portals.forgetAll());
  readonly #line: Line;
  readonly #reader: Reader;
  readonly #judge: Judge;
  /** The settings that hold once all that was sent is answered, or undefined if the server must be asked. */
  #settings: Map<string, string> | undefined = this.ledger.reported;
  #withdrawal = new AbortController();
  #holding = false;
  #closed = false;

  constructor(line: Line, reader: Reader, judge: Judge) {
    this.#line = line;
    this.#reader = reader;
    this.#judge = judge;
  }

  /** Ends a hold, and says whether there was one. */
  withdraw(): boolean {
    if (this.#holding) this.#withdrawal.abort();
    return this.#holding;
  }

  close(): void {
    this.#closed = true;
    this.#withdrawal.abort();
  }

  /** It throws, or rejects, where the connection cannot go on. */
  handle(message: Message): Handled {
    const { ledger } = this;
    if (ledger.copying) return this.#copy(message);
    if (ledger.mayCopy) return this.#line.until(() => !ledger.mayCopy).then(() => this.handle(message));
    // The server would ignore these too: the rest of a failed batch, and the rest of a failed COPY.
    if ((ledger.skipping && !"SX".includes(message.type)) || "dcf".includes(message.type)) return;
    try {
      if (ledger.pending >= MOST_PENDING) throw NOT_YET;
      return this.#dispatch(message)?.catch((error) => this.#recover(message, error));
    } catch (error) {
      return this.#recover(message, error);
    }
  }

  #recover(message: Message, error: unknown): Handled {
    if (error === NOT_YET) return this.#caughtUp().then(() => this.handle(message));
    if (!(error instanceof Problem)) throw error;
    this.#judge.refused(error);
    this.#refuse(message, error);
  }

  #caughtUp(): Promise<void> {
    this.#line.send(FLUSH);
    return this.#line.until(() => this.ledger.pending === 0);
  }

  /** A Sync is dropped here, since whether the server would answer it depends on when the COPY fails. */
  #copy({ type, bytes, problem }: Message): void {
    if (!"dcfSHX".includes(type)) throw new Problem("protocol", "the message has no place in a COPY");
    if (type === "S" || type === "H") return;
    if (problem) this.#judge.refused(problem);
    this.ledger.copying = type === "d" && !problem;
    this.#line.send(problem ? frame("f", `cofferdam: ${problem.message}\0`) : bytes);
  }

  #dispatch(message: Message): Handled {
    const { type, bytes, problem } = message;
    const { catalog } = this;
    const { batch } = this.ledger;
    if (problem) throw problem;
    switch (type) {
      case "Q": {
        const text = readQuery(bytes);
        return this.#read(text, (statements) => this.#run(message, catalog.plan(text, statements, batch), text));
      }
      case "P": {
        const { name, text } = readParse(bytes);
        return this.#read(text, (statements) => {
          const prepared = { text, size: sizeOf(text), statements };
          if (name) this.#requireRoom(prepared.size);
          this.#send(bytes, { type, changes: [catalog.statements.propose(name, prepared, batch)] });
        });
      }
      case "B": {
        const names = readBind(bytes);
        const { text, size, statements } = catalog.statement(names.statement, batch);
        const portal = { text, statements, size: size + bytes.length, bind: bytes.toString("latin1") };
        if (names.portal) this.#requireRoom(portal.size);
        const begun = statements.some(({ runsAtBind }) => runsAtBind);
        const propose = () => [catalog.portals.propose(names.portal, { ...portal, begun }, batch)];
        if (!begun) return this.#send(bytes, { type, changes: propose() });
        return this.#run(message, { ...catalog.plan(text, statements, batch), propose }, text, portal.bind);
      }
      case "E": {
        const portal = catalog.portal(readExecute(bytes), batch);
        if (portal.begun) return this.#send(bytes, { type });
        const suspended = () => {
          portal.begun = true;
        };
        return this.#run(
          message,
          catalog.plan(portal.text, portal.statements, batch),
          portal.text,
          portal.bind,
          suspended,
        );
      }
      case "F": {
        const oid = readCall(bytes);
        const name = FAST_PATH[oid];
        const effect = name ? (effectOfFunction(name) ?? "read") : "opaque";
        const plan = { deeds: [{ effect, command: name ? `${name}()` : "FUNCTION CALL", tables: [] }], copies: 0 };
        return this.#run(
          message,
          plan,
          `a call of the function ${name ?? `with OID ${oid}`}`,
          bytes.toString("latin1"),
        );
      }
      case "C":
      case "D": {
        const { portal, name } = readSubject(bytes);
        const close = (outcome: string) =>
          outcome === "done" && catalog[portal ? "portals" : "statements"].forget(name);
        return this.#send(bytes, { type, changes: type === "C" ? [close] : undefined });
      }
      case "S":
        return this.#send(bytes, { type });
      default:
        return this.#line.send(bytes);
    }
  }

  #requireRoom(bytes: number): void {
    if (!this.#line.hasRoom(bytes)) throw Problem.noRoom();
  }

  #send(bytes: Buffer, entry: Entry): void {
    // The batch may have failed while this message waited.
    if (this.ledger.skipping && entry.type !== "S") {
      for (const change of entry.changes ?? []) change?.("failed");
      return;
    }
    this.ledger.expect(entry);
    if (entry.type !== "C") this.#settings = "SQF".includes(entry.type) ? this.ledger.reported : undefined;
    this.#line.send(bytes);
  }

  #read(text: string, then: (statements: Statement[]) => Handled): Handled {
    if (dependsOnSettings(text)) {
      if (!this.#settings) this.#askForSettings();
      if (!this.#settings || this.ledger.pending > 0) throw NOT_YET;
      requireSameReading(text, this.#settings);
    }
    const use = (reading: Reading) => {
      if ("problem" in reading) throw new Problem(...reading.problem);
      return then(reading.statements);
    };
    const reading = this.#reader.read(text);
    return reading instanceof Promise ? reading.then(use) : use(reading);
  }

  #askForSettings(): void {
    const settings = new Map<string, string>();
    for (const setting of LEXICAL_SETTINGS) {
      const own = (value: string) => settings.set(setting, value);
      for (const [type, bytes] of askFor(setting, newMark())) this.#send(bytes, { type, own });
    }
    this.#settings = settings;
  }

  /** `values` is the message that holds the parameters. */
  #run(message: Message, plan: Plan, text: string, values?: string, suspended?: () => void): Handled {
    const { type, bytes } = message;
    const forward = () =>
      this.#send(bytes, { type, runs: type !== "B", changes: plan.propose?.(), copies: plan.copies, suspended });
    if (this.#closed) return;
    if (plan.deeds.length === 0) return forward();
    if (plan.defines) this.#requireRoom(plan.defines);
    const { signal } = this.#withdrawal;
    const conclude = ({ allowed, reason }: { allowed: boolean; reason: string }) => {
      if (signal.aborted)
        this.#refuse(message, new Problem("cancelled", "the statement was cancelled while it was held"));
      else if (allowed) forward();
      else this.#refuse(message, new Problem("denied", `the statement was refused: ${reason}`));
    };
    const verdict = this.#judge.decide(plan.deeds, () => this.#show(plan, text, values), signal);
    if (!(verdict instanceof Promise)) return conclude(verdict);
    return verdict.then((answer) => {
      this.#holding = false;
      this.#withdrawal = new AbortController();
      conclude(answer);
    });
  }

  /** It waits for what went before, so that an approved statement runs at once, and nobody is asked about a skipped one. */
  async #show({ runs = [] }: Plan, statement: string, values?: string): Promise<Record<string, string>> {
    await Promise.race([this.#caughtUp(), once(this.#withdrawal.signal, "abort")]);
    this.#holding = true;
    if (this.ledger.skipping) this.withdraw();
    const show = (bind?: string) => (bind ? showValues(Buffer.from(bind, "latin1")) : "");
    const parameters = show(values);
    const texts = runs.map((run) => ("bind" in run ? `${run.text}\n${show(run.bind)}` : run.text));
    const prepared = [...new Set(texts)].filter((text) => text !== statement).join("\n\n");
    return {
      database: this.#line.database,
      statement,
      ...(prepared && { prepared }),
      ...(parameters && { parameters }),
    };
  }

  /**
   * The server gets a syntax error in the message's place. So the refusal comes in its turn, and fails the batch and the
   * transaction just as any error would.
   */
  #refuse({ type }: Message, problem: Problem): void {
    const mark = newMark();
    const refusal = { mark, frame: problem.toFrame("ERROR") };
    if (type === "Q" || type === "F") this.#send(frame("Q", `${mark}\0`), { type: "Q", refusal });
    // A Parse that fails must leave no older unnamed statement to be run in its stead.
    else this.#send(frame("P", `${type === "P" ? "" : mark}\0${mark}\0\0\0`), { type: "P", refusal });
  }
}
