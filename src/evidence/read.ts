import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { CofferdamError, messageOf } from "../errors.ts";
import type { RunEvent } from "./events.ts";

const NEWLINE = 10;
const BLOCK = 1 << 16;

function open(path: string): number {
  try {
    return openSync(path, "r");
  } catch (cause) {
    throw new CofferdamError("log", `cannot read the log: ${messageOf(cause)}`, { cause });
  }
}

/** Each whole line from `offset` on, without its end. Returns what follows the last one: a write that was cut off. */
export function* readLines(path: string, offset = 0): Generator<Buffer, Buffer> {
  const file = open(path);
  try {
    const parts: Buffer[] = [];
    for (let position = offset; ; ) {
      const block = Buffer.allocUnsafe(BLOCK);
      let rest = block.subarray(0, readSync(file, block, 0, BLOCK, position));
      if (rest.length === 0) return Buffer.concat(parts);
      position += rest.length;
      for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
        yield parts.length > 0 ? Buffer.concat([...parts.splice(0), rest.subarray(0, end)]) : rest.subarray(0, end);
        rest = rest.subarray(end + 1);
      }
      if (rest.length > 0) parts.push(rest);
    }
  } finally {
    closeSync(file);
  }
}

/** Each whole line, from the last to the first. */
export function* readLinesBackward(path: string): Generator<Buffer> {
  const file = open(path);
  try {
    const parts: Buffer[] = [];
    let isWhole = false;
    for (let position = fstatSync(file).size; position > 0; ) {
      let rest = Buffer.alloc(Math.min(BLOCK, position));
      position -= rest.length;
      readSync(file, rest, 0, rest.length, position);
      for (let end = rest.lastIndexOf(NEWLINE); end >= 0; end = rest.lastIndexOf(NEWLINE)) {
        const start = rest.subarray(end + 1);
        const line = parts.length > 0 ? Buffer.concat([start, ...parts.splice(0).reverse()]) : start;
        if (isWhole) yield line;
        isWhole = true;
        rest = rest.subarray(0, end);
      }
      parts.push(rest);
    }
    if (isWhole) yield Buffer.concat(parts.reverse());
  } finally {
    closeSync(file);
  }
}

const isText = (value: unknown) => value === undefined || typeof value === "string";

/** Undefined for a line that is no event. */
export function parseEvent(line: Buffer): RunEvent | undefined {
  let event: RunEvent | null;
  try {
    // An editor may have put a byte order mark first, which `trimStart` takes for a space.
    event = JSON.parse(line.toString().trimStart());
  } catch {
    return undefined;
  }
  if (!event || !Number.isSafeInteger(event.seq) || !Number.isSafeInteger(event.parent)) return undefined;
  if (typeof event.type !== "string" || typeof event.time !== "string") return undefined;
  return isText(event.decision) && isText(event.target) && isText(event.reason) ? event : undefined;
}

/** Hears the number of a line that is no event. `torn` is a last line whose write was cut off, or is under way. */
export type OnDamage = (line: number, kind: "damaged" | "torn") => void;

/** A log's events, one at a time. It does not verify them. Without `onDamage`, a damaged line throws. */
export function* readEvents(path: string, onDamage?: OnDamage): Generator<RunEvent> {
  const lines = readLines(path);
  try {
    for (let number = 1; ; number++) {
      const { value: line, done } = lines.next();
      // What follows the last line break is no part of the chain, however much it looks like an event.
      const event = done ? undefined : parseEvent(line);
      if (event) yield event;
      else if (line.toString().trim()) {
        if (onDamage) onDamage(number, done ? "torn" : "damaged");
        else if (!done) throw damaged(path, number);
      }
      if (done) return;
    }
  } finally {
    lines.return(Buffer.alloc(0));
  }
}

function damaged(path: string, number: number): CofferdamError {
  return new CofferdamError("log", `${path}:${number} is not an event, so the log has been changed`, {
    fix: 'Check it with "cofferdam log verify".',
  });
}

/** Reads a log that is still growing, from any process. */
export class LogCursor {
  readonly #path: string;
  readonly #onDamage: OnDamage | undefined;
  #offset = 0;
  #line = 0;

  constructor(path: string, onDamage?: OnDamage) {
    this.#path = path;
    this.#onDamage = onDamage;
  }

  /** How many bytes have been read. */
  get offset(): number {
    return this.#offset;
  }

  /** The events written since the last call. A caller may stop early, and gets the rest next time. */
  *read(): Generator<RunEvent> {
    for (const line of readLines(this.#path, this.#offset)) {
      this.#offset += line.length + 1;
      this.#line++;
      const event = parseEvent(line);
      if (event) yield event;
      else if (line.toString().trim()) this.#onDamage?.(this.#line, "damaged");
    }
  }
}
