import { closeSync, openSync, readSync } from "node:fs";
import { CofferdamError, messageOf } from "../errors.ts";
import type { RunEvent } from "./events.ts";

const NEWLINE = 10;
const BLOCK = 1 << 16;

/** Each whole line of a file, without its end. Returns what follows the last one: a write that was cut off. */
export function* readLines(path: string): Generator<Buffer, Buffer> {
  let file: number;
  try {
    file = openSync(path, "r");
  } catch (cause) {
    throw new CofferdamError("log", `cannot read the log: ${messageOf(cause)}`, { cause });
  }
  try {
    const parts: Buffer[] = [];
    for (;;) {
      const block = Buffer.allocUnsafe(BLOCK);
      let rest = block.subarray(0, readSync(file, block));
      if (rest.length === 0) return Buffer.concat(parts);
      for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
        yield Buffer.concat([...parts.splice(0), rest.subarray(0, end)]);
        rest = rest.subarray(end + 1);
      }
      parts.push(rest);
    }
  } finally {
    closeSync(file);
  }
}

/** A log's events, one at a time. It does not verify them. */
export function* readEvents(path: string): Generator<RunEvent> {
  let number = 0;
  for (const line of readLines(path)) {
    number++;
    let event: RunEvent | undefined;
    try {
      event = JSON.parse(line.toString());
    } catch {
      // Reported below, with any other line that is no event.
    }
    if (typeof event?.seq !== "number" || typeof event.type !== "string" || typeof event.time !== "string") {
      throw new CofferdamError("log", `${path}:${number} is not an event, so the log has been changed`, {
        fix: 'Check it with "cofferdam log verify".',
      });
    }
    yield event;
  }
}
