/** The server's half of a session. docs/api.md lists the frames. */

import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type * as z from "zod/mini";
import { type Framed, jsonFrame, jsonOf, malformed, spawning, Wire } from "../../client/wire/frames.ts";
import { EMPTY, encodeFrame, Frame, numbers } from "../../isolation/frames.ts";
import type { SandboxProcess } from "../../isolation/index.ts";
import { pageOf } from "../../sandbox/runs/summaries.ts";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Receipt, SpawnOptions } from "../../sandbox/types.ts";
import { hold, holdReply, PER_STREAM, type Source } from "../allowance.ts";
import { ServerError, toServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { Relay } from "./relay.ts";

const MOST_PROGRAMS = 256;
const READS = ["read", "list", "stat"];

function start(box: Sandbox, { argv, file, ...options }: z.output<typeof spawning>): SandboxProcess {
  if (!file) return box.direct.spawn(argv, options as SpawnOptions, "");
  if (argv.length !== (file === "rename" ? 2 : 1)) throw new ServerError(400, `wrong number of paths to ${file}`);
  if (!READS.includes(file)) box.direct.record({ type: "file", action: file, target: argv[0], to: argv[1] });
  return box.direct.helper(["file", file, ...argv]);
}

export class Session {
  readonly #response: ServerResponse;
  readonly #memory: Source;
  readonly #box: Sandbox;
  readonly #programs = new Map<number, { relay: Relay; told: Promise<unknown> }>();
  readonly #over: AbortSignal;
  /** Into the log. Undefined if the client wants no events. */
  #cursor: number | undefined;
  #state = "";
  #turn: Promise<unknown> = Promise.resolve();
  #room: Promise<unknown> | undefined;
  #isStale = false;

  constructor(
    box: Sandbox,
    id: string,
    withEvents: boolean,
    response: ServerResponse,
    { signal: over, memory }: Caller,
  ) {
    this.#response = response;
    this.#memory = memory;
    this.#box = box;
    this.#over = over;
    this.#cursor = withEvents ? 0 : undefined;
    response.write(jsonFrame(Wire.hello, { session: id }));
    const stopWatching = box[GATE].watch(() => {
      if (!this.#isStale) setImmediate(() => this.#afterNews());
      this.#isStale = true;
    });
    over.addEventListener("abort", () => {
      stopWatching();
      for (const { relay } of this.#programs.values()) relay.abandon();
    });
  }

  get isOpen(): boolean {
    return !this.#over.aborted && !this.#response.writableEnded && !this.#response.destroyed;
  }

  /** One that has been ended may still have its receipt on the way. */
  cut(): void {
    if (!this.#response.writableEnded) this.#response.destroy();
  }

  /** For a frame of any size. Its value is kept as long as it is. The session has paid for a small one. */
  async #writeJson(type: number, value: unknown): Promise<void> {
    const frame = jsonFrame(type, value);
    const release = holdReply(this.#memory, Math.max(0, 2 * frame.length - PER_STREAM));
    await this.#write(frame);
    release();
  }

  async #write(frame: Buffer): Promise<void> {
    if (!this.isOpen || this.#response.write(frame)) return;
    this.#room ??= once(this.#response, "drain", { signal: this.#over })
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
      if (page.events.length > 0) await this.#writeJson(Wire.events, page.events);
      if (more) await new Promise(setImmediate);
    }
    const [paused, held] = [this.#box.paused, this.#box.approvals()];
    const state = [paused, ...held.map(({ id }) => id)].join();
    if (state === this.#state) return;
    this.#state = state;
    await this.#writeJson(Wire.state, { paused, held });
  }

  /** Whoever gets `frame` has all that happened before it. */
  #afterNews(frame?: Buffer): Promise<unknown> {
    this.#turn = this.#turn
      .then(() => this.#sendNews())
      .then(() => frame && this.#write(frame))
      .catch(() => this.cut());
    return this.#turn;
  }

  async #spawn(id: number, payload: Buffer): Promise<void> {
    if (this.#programs.has(id)) throw malformed(`program ${id} is running already`);
    let release = () => {};
    try {
      if (this.#programs.size >= MOST_PROGRAMS) {
        throw new ServerError(429, `a session can have ${MOST_PROGRAMS} programs at once`, { kind: "run" });
      }
      release = hold(this.#memory, PER_STREAM + payload.length);
      const child = start(this.#box, jsonOf(spawning, payload));
      const relay = new Relay(child, (type, data) => this.#write(encodeFrame(type, id, data)));
      const told = relay.done
        .then((code) => this.#afterNews(encodeFrame(Frame.exit, id, numbers(code))))
        .finally(() => {
          this.#programs.delete(id);
          release();
        });
      this.#programs.set(id, { relay, told });
    } catch (error) {
      release();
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
    await this.#afterNews();
    await this.#writeJson(Wire.ended, receipt).catch(() => this.cut());
    this.#response.end();
  }
}
