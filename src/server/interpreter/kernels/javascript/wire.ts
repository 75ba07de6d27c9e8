/** Messages to the server. They travel between the cell's own output, in the frames that frames.ts describes. */
import { writeSync } from "node:fs";
import { asciiJson } from "../../ascii.ts";

const PIECE = 3900;
const LARGEST_MESSAGE = 16 * 1024 ** 2;
const MOST_VALUES = 1_000_000;
const pause = new Int32Array(new SharedArrayBuffer(4));

function write(descriptor: number, frame: string): void {
  for (;;) {
    try {
      writeSync(descriptor, frame);
      return;
    } catch (error) {
      // A child may have made the shared pipe non-blocking.
      if ((error as NodeJS.ErrnoException).code !== "EAGAIN") throw error;
      Atomics.wait(pause, 0, 0, 1);
    }
  }
}

export function send(mark: string, message: object, descriptor = 1): void {
  const text = asciiJson(message);
  if (text.length > LARGEST_MESSAGE)
    throw new RangeError("the result is larger than 16 MiB; write it to a file instead");
  if (text.replace(/[^,[{]+/g, "").length > MOST_VALUES)
    throw new RangeError("the result has over a million values; write it to a file instead");
  for (let at = 0; at < text.length; at += PIECE) {
    write(
      descriptor,
      `\0${mark}${at ? "+" : "<"}${text.slice(at, at + PIECE)}${at + PIECE < text.length ? "+" : ">"}\n`,
    );
  }
}

export function sendBoth(mark: string, message: object): void {
  send(mark, message, 2);
  send(mark, message);
}
