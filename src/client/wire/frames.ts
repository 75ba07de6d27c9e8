/** The API's streams. They have the guest's framing, and a session's programs use the guest's types. */
import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import { encodeFrame, frameReader } from "../../isolation/frames.ts";
import { formatKeyPath, parseWith } from "../../policy/problems.ts";
import * as s from "./schemas.ts";

export const Wire = {
  /** From the server, first: `{ session }`, the id to send the client's half to. */
  hello: 100,
  /** From the server: an array of the log's next events. */
  events: 101,
  /** From the server, when it changes: `state`. */
  state: 102,
  /** From the server, last: the receipt. */
  ended: 103,
  /** From the server, in place of a program's frames: why it was not started. */
  refused: 104,
  /** The server sends it back, with the same id, after all that has happened so far. It is the heartbeat too. */
  sync: 105,
  /** To the server: end the sandbox. */
  close: 106,
  /** The JSON of a request whose body goes on with a tree. */
  request: 110,
  /** Of a tree: an `entry`. A file's content follows. */
  entry: 111,
  content: 112,
  /** Of a tree. One that lacks it was cut off. */
  end: 113,
} as const;

export const LARGEST_FRAME = 8 << 20;
export const HEARTBEAT_MS = 5000;
/** Either side takes the other for dead after so long without a frame. */
export const SILENCE_MS = 60_000;

const size = z.int().check(z.gte(0), z.lte(65_535));
export const FILE_ACTIONS = ["read", "list", "stat", "write", "mkdir", "remove", "rename"] as const;
export const spawning = z.strictObject({
  ...s.program,
  terminal: z.optional(z.strictObject({ columns: size, rows: size, separateErrors: z.optional(z.boolean()) })),
  /** In place of a program, the file operation that `argv` holds the paths of. */
  file: z.optional(z.enum(FILE_ACTIONS)),
});
export const state = z.object({ paused: z.boolean(), held: z.array(s.approval) });

export interface Framed {
  type: number;
  id: number;
  payload: Buffer;
}

export const jsonFrame = (type: number, value: unknown, id = 0) =>
  encodeFrame(type, id, Buffer.from(JSON.stringify(value)));

export const malformed = (what: string) => new CofferdamError("policy", `the stream is malformed: ${what}`);

export function jsonOf<Schema extends z.ZodMiniType>(schema: Schema, payload: Buffer): z.output<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(payload.toString());
  } catch {
    throw malformed("a frame is not JSON");
  }
  return parseWith(schema, value, (path) => formatKeyPath(path) || "a frame");
}

/** It reads no further than its reader has asked, so a slow reader slows the sender. */
export async function* framesOf(source: AsyncIterable<Uint8Array>, largest = LARGEST_FRAME): AsyncGenerator<Framed> {
  const ready: Framed[] = [];
  const feed = frameReader(largest, (type, id, payload) => ready.push({ type, id, payload }));
  for await (const piece of source) {
    try {
      feed(Buffer.from(piece.buffer, piece.byteOffset, piece.length));
    } catch {
      // What came before it counts, however the bytes were split.
      yield* ready;
      throw malformed("a frame is too large");
    }
    yield* ready.splice(0);
  }
}
