/** One program of a session: its streams as frames, within the credit that each side gives. */
import { constants } from "node:os";
import type { Readable } from "node:stream";
import { malformed } from "../../client/wire/frames.ts";
import { Frame, numbers, WINDOW } from "../../isolation/frames.ts";
import type { SandboxProcess } from "../../isolation/index.ts";

type Send = (type: number, payload: Buffer) => Promise<void>;

const SIGNALS = new Map(Object.entries(constants.signals).map(([name, n]) => [n, name as NodeJS.Signals]));

export class Relay {
  /** The exit code, once all output has been sent. */
  readonly done: Promise<number>;
  readonly #child: SandboxProcess;
  readonly #send: Send;
  readonly #credit: Record<number, number> = { [Frame.input]: WINDOW, [Frame.output]: WINDOW, [Frame.errors]: WINDOW };
  readonly #waiting = new Set<() => void>();
  #hasExited = false;
  #isAbandoned = false;

  /** `send` settles when the connection has room for more. */
  constructor(child: SandboxProcess, send: Send) {
    this.#child = child;
    this.#send = send;
    child.stdin.on("error", () => {});
    // What it left unread is bounded, and must not hold its exit back.
    const exited = child.exited.finally(() => {
      this.#hasExited = true;
      this.#wake();
    });
    const outputs = [this.#pump(Frame.output, child.stdout), this.#pump(Frame.errors, child.stderr)];
    this.done = Promise.all(outputs).then(() => exited);
  }

  #wake(): void {
    for (const wake of this.#waiting) wake();
    this.#waiting.clear();
  }

  #adjust(stream: number, change: number): number {
    this.#credit[stream] = Math.min(WINDOW, (this.#credit[stream] ?? 0) + change);
    return this.#credit[stream];
  }

  async #pump(type: number, source: Readable): Promise<void> {
    for await (const chunk of source) {
      while (this.#adjust(type, 0) <= 0 && !this.#hasExited && !this.#isAbandoned) {
        await new Promise<void>((wake) => this.#waiting.add(wake));
      }
      this.#adjust(type, -chunk.length);
      if (this.#isAbandoned) this.#child.kill("SIGPIPE");
      else await this.#send(type, chunk);
    }
  }

  #input(payload: Buffer): void {
    const { stdin } = this.#child;
    const { length } = payload;
    if (length === 0) return void stdin.end();
    if (this.#adjust(Frame.input, -length) < 0) throw malformed("input went beyond its credit");
    // A copy, or a byte would keep all of the piece that it came in.
    stdin.write(Buffer.from(payload), () => {
      this.#adjust(Frame.input, length);
      void this.#send(Frame.credit, numbers(Frame.input, length));
    });
  }

  /** Only what has been checked here reaches the guest, whose channel the tenant's other clients share. */
  receive(type: number, payload: Buffer): void {
    if (type === Frame.input) this.#input(payload);
    else this.#control(type, payload);
  }

  #control(type: number, payload: Buffer): void {
    if (payload.length !== (type === Frame.signal ? 4 : 8)) throw malformed(`a frame of type ${type} has another size`);
    const [first, last] = [payload.readUInt32LE(0), payload.readUInt32LE(payload.length - 4)];
    if (type === Frame.signal && SIGNALS.has(first)) this.#child.kill(SIGNALS.get(first));
    else if (type === Frame.resize) this.#child.resize(first, last);
    else if (type === Frame.credit && (first === Frame.output || first === Frame.errors)) this.#adjust(first, last);
    else throw malformed(`a frame of type ${type} is not for a program`);
    this.#wake();
  }

  /** Its client has gone: it is hung up on, and treated as one whose pipes have lost their reader. */
  abandon(): void {
    this.#isAbandoned = true;
    this.#child.stdin.destroy();
    this.#child.kill("SIGHUP");
    this.#wake();
  }
}
