import { constants } from "node:os";
import { Readable, Writable } from "node:stream";
import { compact } from "../bytes.ts";
import { EMPTY, Frame, type FrameSink, LARGEST_CHUNK, numbers, WINDOW } from "./frames.ts";

/** A program that runs in a sandbox. Read or `resume()` both outputs: one that nobody reads stalls the program. */
export interface SandboxProcess {
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
  /** The code that a shell would give: 128 + N for signal N, and 126 or 127 if it could not start. Never rejects. */
  exited: Promise<number>;
  /** Set if a server would not start it, where a local `spawn` would have thrown. It then exits with 125. */
  refusal?: Error;
  /** Signals the program and its process group. By default, with `SIGTERM`. */
  kill(signal?: NodeJS.Signals): void;
  /** Sets its terminal's size. */
  resize(columns: number, rows: number): void;
}

/** A piece of output that waits is joined to the next while both are below this. Each costs far more than a byte. */
const SMALL = 4096;

/** Gives credit back only as its reader takes the bytes. */
class Output extends Readable {
  readonly #grant: (size: number) => void;
  readonly #waiting: Buffer[] = [];
  #isFull = false;
  #owed = 0;

  constructor(grant: (size: number) => void) {
    super({ highWaterMark: 0 });
    this.#grant = grant;
  }

  deliver(chunk: Buffer): void {
    if (chunk.length === 0) return;
    const last = this.#waiting.at(-1);
    if (last && Math.max(last.length, chunk.length) < SMALL) this.#waiting.splice(-1, 1, Buffer.concat([last, chunk]));
    else this.#waiting.push(compact(chunk));
    if (this.destroyed || !this.#isFull) this._read();
  }

  finish(): void {
    this.#handOn();
    this.push(null);
  }

  #handOn(): void {
    for (const piece of this.#waiting.splice(0)) {
      this.#owed += piece.length;
      this.#isFull = !this.destroyed && !this.push(piece);
    }
  }

  #repay(): void {
    if (this.#owed > 0) this.#grant(this.#owed);
    this.#owed = 0;
  }

  override _read(): void {
    this.#isFull = false;
    this.#repay();
    this.#handOn();
    if (!this.#isFull) this.#repay();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this._read();
    done(error);
  }
}

/** Turns one process's frames into streams. `connect` is given the sink for incoming frames, and gives the other. */
export function createProcess(connect: (receive: FrameSink) => FrameSink): SandboxProcess {
  let credit = WINDOW;
  let running = true;
  let waiting: { chunk: Buffer; done(): void } | undefined;
  let settle: (code: number) => void;
  const exited = new Promise<number>((resolve) => {
    settle = resolve;
  });
  const output = (type: number) => new Output((size) => send(Frame.credit, numbers(type, size)));
  const stdout = output(Frame.output);
  const stderr = output(Frame.errors);

  function pump(): void {
    if (!waiting) return;
    while (running && credit > 0 && waiting.chunk.length > 0) {
      const part = waiting.chunk.subarray(0, Math.min(credit, LARGEST_CHUNK));
      waiting.chunk = waiting.chunk.subarray(part.length);
      credit -= part.length;
      send(Frame.input, part);
    }
    // Input for a program that has exited is dropped, as it is no fault of the writer's.
    if (running && waiting.chunk.length > 0) return;
    const { done } = waiting;
    waiting = undefined;
    done();
  }

  const send = connect((type, payload) => {
    if (type === Frame.output) return stdout.deliver(payload);
    if (type === Frame.errors) return stderr.deliver(payload);
    if (type === Frame.credit) credit += payload.readUInt32LE(4);
    if (type === Frame.exit) {
      running = false;
      stdout.finish();
      stderr.finish();
      settle(payload.readUInt32LE(0));
    }
    pump();
  });

  const stdin = new Writable({
    write(chunk: Buffer, _encoding, done) {
      waiting = { chunk, done };
      pump();
    },
    destroy(error, done) {
      waiting = undefined;
      send(Frame.input, EMPTY);
      done(error);
    },
  });
  return {
    stdin,
    stdout,
    stderr,
    exited,
    kill: (signal = "SIGTERM") => send(Frame.signal, numbers(constants.signals[signal])),
    resize: (columns, rows) => send(Frame.resize, numbers(columns, rows)),
  };
}
