/**
 * Parts a kernel's messages from the cell's own output, with which they share a stream and so an order.
 *
 * A frame is a NUL, the cell's random mark, `<` if it starts a message or else `+`, a piece of JSON in ASCII, `>` if it
 * ends the message or else `+`, and a line feed. It fits one atomic write to a pipe, so no other output lands inside it.
 */
import { isAscii } from "node:buffer";
import { StringDecoder } from "node:string_decoder";
import * as z from "zod/mini";
import type { Allowance } from "../allowance.ts";

const LARGEST = { frame: 4096, message: 16 * 1024 ** 2 };
/** Parsing costs far more for each value than for each byte. */
const MOST_VALUES = 1_000_000;
const EMPTY = Buffer.alloc(0);

const text = (most: number) => z.string().check(z.maxLength(most));
const messageSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("begin"), count: z.int() }),
  z.object({ type: z.literal("result"), main: z.boolean(), formats: z.record(text(200), z.unknown()) }),
  z.object({ type: z.literal("error"), name: text(1000), value: text(250_000), traceback: text(250_000) }),
  z.object({ type: z.literal("memory") }),
  z.object({ type: z.literal("end") }),
]);

export type Message = z.output<typeof messageSchema>;
export type Piece = Message | { type: "text"; text: string };

/** The kernel broke the rules of this file. */
export class Violation extends Error {}

function parseMessage(bytes: Buffer): Message {
  // Anything else could grow sixfold on its way to the client.
  if (!isAscii(bytes)) throw new Violation("it sent a message that is not valid");
  let values = 0;
  for (const opener of ",[{") {
    const byte = opener.charCodeAt(0);
    for (let at = bytes.indexOf(byte); at >= 0 && values <= MOST_VALUES; at = bytes.indexOf(byte, at + 1)) values++;
  }
  if (values > MOST_VALUES) throw new Violation("a result has over a million values");
  try {
    return messageSchema.parse(JSON.parse(bytes.toString()));
  } catch {
    throw new Violation("it sent a message that is not valid");
  }
}

/** For one stream of one cell. */
export class FrameReader {
  readonly #mark: Buffer;
  readonly #allowance: Allowance;
  readonly #decoder = new StringDecoder("utf8");
  #held: Buffer = EMPTY;
  #message: Buffer[] = [];
  /** What it has taken of the allowance. A message counts until whoever reads has dealt with it. */
  #size = 0;
  #isClosed = false;

  constructor(mark: string, allowance: Allowance) {
    this.#allowance = allowance;
    this.#mark = Buffer.from(`\0${mark}`);
  }

  /** @throws Violation */
  *read(chunk: Buffer): Generator<Piece> {
    let rest = Buffer.concat([this.#held, chunk]);
    for (;;) {
      const start = rest.indexOf(this.#mark);
      const free = start >= 0 ? start : this.#possibleStart(rest);
      const text = this.#decoder.write(rest.subarray(0, free));
      if (text) yield { type: "text", text };
      rest = rest.subarray(free);
      const end = start >= 0 ? rest.subarray(0, LARGEST.frame).indexOf("\n") : -1;
      if (this.#isClosed) return;
      if (end < 0) break;
      const message = this.#add(rest.subarray(this.#mark.length, end));
      // Half a character is all that there will be of it.
      const broken = message?.type === "end" && this.#decoder.end();
      if (broken) yield { type: "text", text: broken };
      if (message) {
        yield message;
        this.#drop();
      }
      rest = rest.subarray(end + 1);
    }
    if (rest.length >= LARGEST.frame) throw new Violation("it sent a frame that does not end");
    this.#held = rest;
  }

  close(): void {
    this.#isClosed = true;
    this.#drop();
  }

  #drop(): void {
    this.#allowance.giveBack(this.#size);
    [this.#message, this.#size] = [[], 0];
  }

  /** Where a mark may have been cut off, or else the end. */
  #possibleStart(bytes: Buffer): number {
    const start = bytes.lastIndexOf(0);
    const tail = bytes.subarray(start);
    return start >= 0 && tail.equals(this.#mark.subarray(0, tail.length)) ? start : bytes.length;
  }

  #add(frame: Buffer): Message | undefined {
    // An interrupt may have cut the last message short.
    if (frame[0] === 0x3c) this.#drop();
    const isLast = frame.at(-1) === 0x3e;
    // A piece counts as a full one, so that tiny pieces cannot pile up. A last one is free, so other cells can still end.
    const cost = isLast ? 0 : LARGEST.frame;
    if (!this.#allowance.take(cost)) throw new Violation("the sandbox's cells sent too many large results at once");
    this.#size += cost;
    this.#message.push(Buffer.from(frame.subarray(1, -1)));
    if (this.#size > LARGEST.message * 1.1) throw new Violation("a result is larger than 16 MiB");
    return isLast ? parseMessage(Buffer.concat(this.#message.splice(0))) : undefined;
  }
}
