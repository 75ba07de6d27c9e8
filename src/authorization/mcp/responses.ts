/** Steps for a remote server's answers. Each writes anew what it has read, so that the client can read nothing else. */
import { Transform, type TransformCallback } from "node:stream";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { errnoOf } from "../../errors.ts";
import { MOST, TOO_LARGE } from "./json.ts";
import { Gatherer } from "./lines.ts";
import type { Unreadable } from "./message.ts";

export const eventOf = (text: string) => `event: message\ndata: ${text}\n\n`;

/** For a body that is one message. */
export function wholeBody(rewrite: (body: Buffer | Unreadable) => string | Buffer): Transform {
  const gatherer = new Gatherer();
  return new Transform({
    transform(piece: Buffer, _encoding, done) {
      gatherer.add(piece);
      done();
    },
    flush(done) {
      try {
        this.push(rewrite(gatherer.take()));
      } catch (error) {
        return done(error as Error);
      }
      done();
    },
  });
}

export interface EventHandlers {
  /** Gives what the client gets in place of a message, if anything. */
  message(data: string): string | undefined;
  /** Where the 2024-11-05 transport says to post to. Gives the reason if that cannot be. */
  endpoint(url: string): string | undefined;
  /** Logs why the stream is cut, and gives the words for it. */
  refuse(problem: string): string;
}

/** For server-sent events. */
export class EventStream extends Transform {
  readonly #handlers: EventHandlers;
  readonly #decoder = new TextDecoder("utf-8", { fatal: true });
  readonly #parser = createParser({
    maxBufferSize: MOST.bytes + 1024,
    onEvent: (event) => this.#onEvent(event),
    onRetry: (delay) => this.push(`retry: ${delay}\n`),
    onComment: () => this.push(":\n"),
    onError: ({ type }) => type === "max-buffer-size-exceeded" && this.#cut(TOO_LARGE),
  });

  constructor(handlers: EventHandlers) {
    super();
    this.#handlers = handlers;
  }

  /** Puts in a message of the gate's own. Gives whether the stream could take it. */
  add(text: string): boolean {
    const isOpen = !this.writableEnded && !this.destroyed && this.readableLength < MOST.bytes;
    if (isOpen) this.push(eventOf(text));
    return isOpen;
  }

  #cut(problem: string): never {
    throw new Error(this.#handlers.refuse(problem));
  }

  #onEvent({ event = "message", id, data }: EventSourceMessage): void {
    const place = id === undefined ? "" : `id: ${id}\n`;
    if (event === "endpoint") {
      const problem = /^[!-~]+$/.test(data) ? this.#handlers.endpoint(data) : "its endpoint is no URL";
      if (problem) this.#cut(problem);
      this.push(`event: endpoint\ndata: ${data}\n\n`);
      return;
    }
    // An event without data gives the client an id to resume from. Others, such as `ping`, only keep it connected.
    const text = event === "message" && data !== "" ? this.#handlers.message(data) : undefined;
    this.push(text === undefined ? (place ? `${place}data: \n\n` : ":\n") : place + eventOf(text));
  }

  override _transform(piece: Buffer, _encoding: string, done: TransformCallback): void {
    try {
      this.#parser.feed(this.#decode(piece));
    } catch (error) {
      return void done(error as Error);
    }
    done();
  }

  #decode(piece: Buffer): string {
    try {
      return this.#decoder.decode(piece, { stream: true });
    } catch (error) {
      if (errnoOf(error) !== "ERR_ENCODING_INVALID_ENCODED_DATA") throw error;
      return this.#cut("it is not UTF-8");
    }
  }
}
