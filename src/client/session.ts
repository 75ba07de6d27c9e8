/** The client's half of a session: a run's programs, and its log and state as they change. */
import { PassThrough, type Readable } from "node:stream";
import * as z from "zod/mini";
import type { Approval } from "../authorization/approvals/types.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import type { RunEvent } from "../evidence/events.ts";
import { EMPTY, encodeFrame, Frame, type FrameSink, numbers } from "../isolation/frames.ts";
import { createProcess, type SandboxProcess } from "../isolation/process.ts";
import type { Receipt } from "../sandbox/types.ts";
import { printable } from "../text.ts";
import { type Connection, Refusal } from "./connection.ts";
import * as wire from "./wire/frames.ts";
import { type Framed, jsonFrame, jsonOf, Wire } from "./wire/frames.ts";
import type { Takes } from "./wire/routes.ts";
import * as s from "./wire/schemas.ts";

const [KILLED, REFUSED] = [137, 125];
/** A state frame holds every held action. */
const LARGEST_RECEIVED = 256 << 20;

export interface Hearing {
  events?(events: RunEvent[]): void;
  held?(held: Approval[]): void;
}

export class Session {
  paused = false;
  held: Approval[] = [];
  /** The receipt, or why there is none. It never rejects. */
  readonly ended: Promise<Receipt | string>;
  readonly #run: string;
  readonly #up = new PassThrough();
  readonly #over: AbortController;
  readonly #programs = new Map<number, { receive: FrameSink; child(): SandboxProcess }>();
  readonly #syncs = new Map<number, () => void>();
  #lastId = 0;
  #silence = 0;
  #outcome: string | undefined;

  static async open(connection: Connection, run: string, how: Takes<"session">, hearing: Hearing = {}) {
    const over = new AbortController();
    try {
      const body: Readable = await connection.open("session", how, { id: run, signal: over.signal });
      const frames = wire.framesOf(body, LARGEST_RECEIVED);
      const { value: hello } = await frames.next();
      const { session: id } = jsonOf(z.object({ session: z.string() }), hello?.payload ?? EMPTY);
      const session = new Session(run, frames, over, hearing);
      connection.call("feed", {}, { id: run, session: id, frames: session.#up, signal: over.signal }).catch((error) => {
        // Otherwise the other half tells what happened, and may have a receipt on its way.
        if (error instanceof Refusal) over.abort(error);
      });
      await session.sync();
      return session;
    } catch (error) {
      over.abort();
      throw error;
    }
  }

  private constructor(run: string, frames: AsyncIterable<Framed>, over: AbortController, hearing: Hearing) {
    this.#run = run;
    this.#over = over;
    this.#up.on("error", () => {});
    // It counts beats, not time, so a process that was stopped or busy first reads what has come meanwhile.
    const heart = setInterval(() => {
      if (++this.#silence * wire.HEARTBEAT_MS > wire.SILENCE_MS) over.abort(new Error("it fell silent"));
      this.#up.write(encodeFrame(Wire.sync, 0, EMPTY));
    }, wire.HEARTBEAT_MS);
    this.ended = this.#listen(frames, hearing)
      .catch((error) => `the connection to the server was lost: ${printable(messageOf(error))}`)
      .then((end) => {
        clearInterval(heart);
        over.abort();
        this.#outcome = typeof end === "string" ? end : (end.detail ?? "it was closed");
        Object.assign(this, { paused: false, held: [] });
        hearing.held?.([]);
        for (const { receive } of this.#programs.values()) receive(Frame.exit, numbers(KILLED));
        for (const done of this.#syncs.values()) done();
        return end;
      });
  }

  async #listen(frames: AsyncIterable<Framed>, hearing: Hearing): Promise<Receipt> {
    for await (const { type, id, payload } of frames) {
      this.#silence = 0;
      if (type === Wire.ended) return jsonOf(s.receipt, payload) as Receipt;
      if (type === Wire.events) hearing.events?.(jsonOf(z.array(s.event), payload) as RunEvent[]);
      else if (type === Wire.state) {
        Object.assign(this, jsonOf(wire.state, payload));
        hearing.held?.(this.held);
      } else if (type === Wire.sync) {
        this.#syncs.get(id)?.();
        this.#syncs.delete(id);
      } else this.#deliver(type, id, payload);
    }
    throw new Error("the server closed it");
  }

  #deliver(type: number, id: number, payload: Buffer): void {
    const { receive, child } = this.#programs.get(id) ?? {};
    if (!receive || !child) return;
    if (type === Wire.refused) {
      const refusal = new Refusal(jsonOf(s.failure, payload));
      child().refusal = refusal;
      receive(Frame.errors, Buffer.from(`cofferdam: ${refusal.message}\n`));
      receive(Frame.exit, numbers(REFUSED));
    } else receive(type, type === Frame.exit ? numbers(Math.min(payload.readUInt32LE(0), 255)) : payload);
    if (type === Frame.exit || type === Wire.refused) this.#programs.delete(id);
  }

  requireLive(): void {
    if (this.#outcome === undefined) return;
    throw new CofferdamError("run", `run ${this.#run} has ended: ${printable(this.#outcome)}`);
  }

  /** Settles once the log and the state here are as new as the server's were at the call. */
  async sync(): Promise<void> {
    if (this.#outcome !== undefined) return;
    const id = ++this.#lastId;
    this.#up.write(encodeFrame(Wire.sync, id, EMPTY));
    await new Promise<void>((done) => this.#syncs.set(id, done));
  }

  spawn(request: z.input<typeof wire.spawning>): SandboxProcess {
    this.requireLive();
    if (!Array.isArray(request.argv) || request.argv.some((word) => typeof word !== "string")) {
      throw new CofferdamError("run", "a command is an array of strings", {
        fix: 'For a shell line: ["sh", "-c", LINE]',
      });
    }
    const id = ++this.#lastId;
    const frame = jsonFrame(Frame.spawn, request, id);
    if (frame.length > wire.LARGEST_FRAME) {
      throw new CofferdamError("run", "the command and its environment are larger than 4MiB", {
        fix: "Pass the data in a file or on standard input.",
      });
    }
    this.#up.write(frame);
    const child: SandboxProcess = createProcess((receive) => {
      this.#programs.set(id, { receive, child: () => child });
      return (type, payload) => void (this.#programs.has(id) && this.#up.write(encodeFrame(type, id, payload)));
    });
    return child;
  }

  /** Ends the sandbox. */
  close(): void {
    if (this.#outcome === undefined) this.#up.write(encodeFrame(Wire.close, 0, EMPTY));
  }

  /** Ends the session alone. */
  leave(): void {
    this.#over.abort(new Error("the client left"));
  }
}
