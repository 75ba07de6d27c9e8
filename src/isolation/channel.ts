import type { Readable, Writable } from "node:stream";
import { BadArgument, messageOf } from "../errors.ts";
import {
  EMPTY,
  encodeFrame,
  Frame,
  type FrameSink,
  frameReader,
  LARGEST_CHUNK,
  LARGEST_REQUEST,
  numbers,
  WINDOW,
} from "./frames.ts";
import { encodeWords } from "./words.ts";

/** An honest guest reads all the time, so only a burst of requests can queue up. */
const MOST_UNREAD = 64 * LARGEST_REQUEST;

export interface SpawnRequest {
  argv: readonly string[];
  cwd: string;
  env: Record<string, string>;
  terminal?: { columns: number; rows: number; separateErrors?: boolean };
  /** Hears the id by which the recorder will name it. */
  onId?(id: number): void;
  /** With it, the first frame is `label`, and a restored copy of the sandbox can `adopt` the process. */
  label?: string;
}

interface Handlers {
  ready(): void;
  full(): void;
  violation(reason: string): void;
}

interface Conversation {
  receive: FrameSink;
  /** By frame type: what each side may still send. */
  credit: Record<number, number>;
  awaitsLabel: boolean;
}

function encodeRequest({ argv, cwd, env, terminal }: SpawnRequest): Buffer {
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  if (argv.length === 0) throw new BadArgument("run", "the command is empty");
  if ([cwd, ...argv, ...variables].some((word) => word.includes("\0"))) {
    throw new BadArgument("run", "a command, its directory and its environment cannot hold a NUL byte");
  }
  const screen = [terminal?.columns ?? 0, terminal?.rows ?? 0, terminal?.separateErrors ? "1" : ""];
  const request = encodeWords([cwd, ...screen, argv.length, ...argv, ...variables]);
  if (request.length <= LARGEST_REQUEST) return request;
  throw new BadArgument("run", "the command and its environment are larger than 4MiB", {
    fix: "Pass the data in a file or on standard input.",
  });
}

/** Carries every process's frames to and from the guest. The guest is not trusted: each of its frames is checked. */
export class Channel {
  readonly #toGuest: Writable;
  readonly #open = new Map<number, Conversation>();
  #lastId = 0;
  /** What waits to be sent while the guest is held. */
  #waiting: Buffer[] | undefined;
  readonly #holds: ((obstacle: string) => void)[] = [];
  #isStale = false;

  constructor(fromGuest: Readable, toGuest: Writable, handlers: Handlers) {
    this.#toGuest = toGuest.on("error", () => {});
    const feed = frameReader(LARGEST_CHUNK, (type, id, payload) => {
      this.#isStale &&= type !== Frame.ready;
      if (this.#isStale) return;
      if (type === Frame.ready) handlers.ready();
      else if (type === Frame.hold) this.#holds.shift()?.(payload.toString());
      else if (type === Frame.full) handlers.full();
      else this.#receive(type, id, payload);
    });
    fromGuest.on("error", () => {});
    fromGuest.on("data", (chunk: Buffer) => {
      try {
        feed(chunk);
      } catch (error) {
        fromGuest.destroy();
        handlers.violation(messageOf(error));
      }
    });
  }

  /** Checks a request, and gives the function that starts it: given a sink for its frames, that gives the way back. */
  prepare(request: SpawnRequest): (receive: FrameSink) => FrameSink {
    const words = encodeRequest(request);
    return (receive) => this.#start(Frame.spawn, words, receive, request);
  }

  adopt(receive: FrameSink, label = ""): FrameSink {
    return this.#start(Frame.adopt, Buffer.from(label), receive, {});
  }

  #start(kind: number, words: Buffer, receive: FrameSink, { onId, label }: Partial<SpawnRequest>): FrameSink {
    const id = ++this.#lastId;
    onId?.(id);
    if (label) this.#send(encodeFrame(Frame.label, id, Buffer.from(label)));
    this.#send(encodeFrame(kind, id, words));
    const credit: Conversation["credit"] = { [Frame.input]: WINDOW, [Frame.output]: WINDOW, [Frame.errors]: WINDOW };
    this.#open.set(id, { receive, credit, awaitsLabel: Boolean(label) || kind === Frame.adopt });
    return (type, payload) => {
      if (!this.#open.has(id)) return;
      if (type === Frame.input) adjust(credit, type, -payload.length);
      this.#send(encodeFrame(type, id, type === Frame.credit ? grant(credit, payload) : payload));
    };
  }

  #send(frame: Buffer): void {
    if (this.#waiting) this.#waiting.push(frame);
    else this.#toGuest.write(frame);
  }

  /** Takes over a restored guest. What it says before it is ready again was meant for its earlier supervisor. */
  reset(): void {
    this.#isStale = true;
    // The earlier processes still bear the earlier ids, and must not pass for descendants of ours.
    this.#lastId = Math.floor(Math.random() * 2 ** 31);
    this.#send(encodeFrame(Frame.reset, 0, EMPTY));
  }

  /**
   * Stills both directions, so that no saved guest is halfway through a frame. It gives the guest's word on what keeps
   * it from being saved, if anything, and never settles if the guest is silent. Until the next call it listens on
   * `ports`, for the sake of native/snapshot/connections.c.
   */
  hold(ports: Buffer = EMPTY): Promise<string> {
    this.#waiting ??= [];
    this.#toGuest.write(encodeFrame(Frame.hold, 0, ports));
    return new Promise((resolve) => this.#holds.push(resolve));
  }

  release(): void {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    for (const frame of [encodeFrame(Frame.release, 0, EMPTY), ...waiting]) this.#send(frame);
  }

  /** Gives every process that is still open this exit code. */
  end(code: number): void {
    for (const id of this.#open.keys()) this.#receive(Frame.exit, id, numbers(code));
  }

  #receive(type: number, id: number, payload: Buffer): void {
    const conversation = this.#open.get(id);
    if (!conversation) throw new Error(`a frame for process ${id}, which is not running`);
    const { credit, receive } = conversation;
    if (type === Frame.output || type === Frame.errors) {
      adjust(credit, type, -payload.length);
    } else if (type === Frame.credit && payload.length === 8 && payload.readUInt32LE(0) === Frame.input) {
      adjust(credit, Frame.input, payload.readUInt32LE(4));
    } else if (type === Frame.label && conversation.awaitsLabel) {
      conversation.awaitsLabel = false;
    } else if (type === Frame.exit && payload.length === 4 && payload.readUInt32LE(0) <= 255) {
      this.#open.delete(id);
    } else {
      throw new Error(`a malformed frame of type ${type}`);
    }
    if (type !== Frame.exit && this.#toGuest.writableLength > MOST_UNREAD) throw new Error("it has stopped reading");
    receive(type, payload);
  }
}

/** Cuts a grant down to what fills the window. */
function grant(credit: Conversation["credit"], payload: Buffer): Buffer {
  const stream = payload.readUInt32LE(0);
  const size = Math.min(payload.readUInt32LE(4), WINDOW - (credit[stream] ?? 0));
  adjust(credit, stream, size);
  return numbers(stream, size);
}

function adjust(credit: Conversation["credit"], stream: number, change: number): void {
  const left = (credit[stream] ?? Number.NaN) + change;
  if (!(left >= 0 && left <= WINDOW)) throw new RangeError("a stream went beyond its credit");
  credit[stream] = left;
}
