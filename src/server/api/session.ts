/** The server's half of a session. docs/api.md lists the frames. */
import { once } from "node:events";
import { PassThrough } from "node:stream";
import type * as z from "zod/mini";
import { type Framed, jsonFrame, jsonOf, malformed, spawning, Wire } from "../../client/wire/frames.ts";
import { EMPTY, encodeFrame, Frame, numbers } from "../../isolation/frames.ts";
import type { SandboxProcess } from "../../isolation/index.ts";
import { pageOf } from "../../sandbox/runs/summaries.ts";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Receipt, SpawnOptions } from "../../sandbox/types.ts";
import { ServerError, toServerError } from "../errors.ts";
import { Relay } from "./relay.ts";

/** Each may keep about 2 MiB of the server's memory. */
const MOST_PROGRAMS = 256;
const READS = ["read", "list", "stat"];

function start(box: Sandbox, { argv, file, ...options }: z.output<typeof spawning>): SandboxProcess {
  if (!file) return box.direct.spawn(argv, options as SpawnOptions, "");
  if (argv.length !== (file === "rename" ? 2 : 1)) throw new ServerError(400, `wrong number of paths to ${file}`);
  if (!READS.includes(file)) box.direct.record({ type: "file", action: file, target: argv[0], to: argv[1] });
  return box.direct.helper(["file", file, ...argv]);
}

export class Session {
  readonly frames = new PassThrough({ highWaterMark: 1 << 18 });
  readonly #box: Sandbox;
  readonly #programs = new Map<number, { relay: Relay; told: Promise<unknown> }>();
  readonly #over: AbortSignal;
  /** Into the log. Undefined if the client wants no events. */
  #cursor: number | undefined;
  #state = "";
  #turn: Promise<unknown> = Promise.resolve();
  #room: Promise<unknown> | undefined;
  #isStale = false;

  /** `over` fires when the connection has gone. */
  constructor(box: Sandbox, id: string, withEvents: boolean, over: AbortSignal) {
    this.#box = box;
    this.#over = over;
    this.#cursor = withEvents ? 0 : undefined;
    this.frames.write(jsonFrame(Wire.hello, { session: id }));
    const stopWatching = box[GATE].watch(() => {
      if (!this.#isStale) setImmediate(() => this.#afterNews());
      this.#isStale = true;
    });
    over.addEventListener("abort", () => {
      stopWatching();
      for (const { relay } of this.#programs.values()) relay.abandon();
    });
  }

  async #write(frame: Buffer): Promise<void> {
    if (this.#over.aborted || !this.frames.writable || this.frames.write(frame)) return;
    this.#room ??= once(this.frames, "drain", { signal: this.#over })
      .catch(() => {})
      .finally(() => {
        this.#room = undefined;
      });
    await this.#room;
  }

  async #sendNews(): Promise<void> {
    this.#isStale = false;
    for (let more = true; more && this.#cursor !== undefined && !this.#over.aborted; ) {
      const page = pageOf(this.#box.id, true, { cursor: this.#cursor });
      [this.#cursor, more] = [page.cursor, page.more];
      if (page.events.length > 0) await this.#write(jsonFrame(Wire.events, page.events));
      if (more) await new Promise(setImmediate);
    }
    const [paused, held] = [this.#box.paused, this.#box.approvals()];
    const state = [paused, ...held.map(({ id }) => id)].join();
    if (state === this.#state) return;
    this.#state = state;
    await this.#write(jsonFrame(Wire.state, { paused, held }));
  }

  /** Whoever gets `frame` has all that happened before it. */
  #afterNews(frame?: Buffer): Promise<unknown> {
    this.#turn = this.#turn
      .then(() => this.#sendNews())
      .then(() => frame && this.#write(frame))
      .catch((error) => this.frames.destroy(error));
    return this.#turn;
  }

  async #spawn(id: number, payload: Buffer): Promise<void> {
    if (this.#programs.has(id)) throw malformed(`program ${id} is running already`);
    try {
      if (this.#programs.size >= MOST_PROGRAMS) {
        throw new ServerError(429, `a session can have ${MOST_PROGRAMS} programs at once`, { kind: "run" });
      }
      const child = start(this.#box, jsonOf(spawning, payload));
      const relay = new Relay(child, (type, data) => this.#write(encodeFrame(type, id, data)));
      const told = relay.done
        .then((code) => this.#afterNews(encodeFrame(Frame.exit, id, numbers(code))))
        .finally(() => this.#programs.delete(id));
      this.#programs.set(id, { relay, told });
    } catch (error) {
      await this.#write(jsonFrame(Wire.refused, toServerError(error), id));
    }
  }

  /** It settles when the next frame may be read, so a client that does not read is not read either. */
  async receive({ type, id, payload }: Framed): Promise<void> {
    if (type === Wire.sync) await this.#afterNews(encodeFrame(Wire.sync, id, EMPTY));
    else if (type === Frame.spawn) await this.#spawn(id, payload);
    else this.#programs.get(id)?.relay.receive(type, payload);
    await this.#room;
  }

  async end(receipt: Receipt): Promise<void> {
    await Promise.all([...this.#programs.values()].map(({ told }) => told));
    await this.#afterNews(jsonFrame(Wire.ended, receipt));
    this.frames.end();
  }
}
