/**
 * Keeps `js` hosts running between evaluations. A host speaks the guest's protocol, and is trusted as little. It runs
 * one evaluation at a time, so a signal for that goes to the host itself, and ends even an endless loop.
 */
import { finished } from "node:stream/promises";
import { Channel, type SpawnRequest } from "../channel.ts";
import { Frame, type FrameSink } from "../frames.ts";
import { createProcess, type SandboxProcess } from "../process.ts";
import type { Start } from "./commands.ts";

/** Each holds some 30 MiB of the sandbox's memory. */
const MOST_IDLE = 2;
const MOST_CRASH_TEXT = 4096;

class Host {
  readonly #process: SandboxProcess;
  readonly #channel: Channel;
  #send: FrameSink = () => {};
  #receive: FrameSink | undefined;
  /** A host says so before an exit, if it will take another evaluation. */
  #ready = false;
  #usable = true;

  constructor(start: Start, violation: (reason: string) => void, gone: () => void) {
    this.#process = createProcess((receive) => {
      this.#send = start(receive);
      return this.#send;
    });
    const { stdin, stdout, stderr, exited } = this.#process;
    const ready = () => {
      this.#ready = true;
    };
    this.#channel = new Channel(stdout, stdin, { ready, full() {}, violation });
    let said = 0;
    stderr.on("data", (text: Buffer) => {
      if (said < MOST_CRASH_TEXT) this.#receive?.(Frame.errors, text);
      said += text.length;
    });
    exited.then(async (code) => {
      this.#usable = false;
      gone();
      await Promise.allSettled([finished(stdout), finished(stderr)]);
      this.#channel.end(code);
    });
  }

  /** `keep` is asked at the exit, if the host could take more. */
  run(request: SpawnRequest, receive: FrameSink, keep: () => boolean): FrameSink {
    let running = true;
    this.#ready = false;
    this.#receive = receive;
    const send = this.#channel.prepare(request)((type, payload) => {
      if (type === Frame.exit) {
        running = false;
        this.#receive = undefined;
        if (!(this.#ready && this.#usable && keep())) this.#process.kill("SIGKILL");
      }
      receive(type, payload);
    });
    return (type, payload) => {
      if (type !== Frame.signal) return send(type, payload);
      if (!running) return;
      // It may land after the evaluation's end, and must not hit the next one.
      this.#usable = false;
      this.#send(type, payload);
    };
  }
}

export class WarmHosts {
  readonly #idle = new Set<Host>();
  readonly #violation: (reason: string) => void;
  readonly #startHost: (request: SpawnRequest) => Start;

  constructor(violation: (reason: string) => void, startHost: (request: SpawnRequest) => Start) {
    this.#violation = violation;
    this.#startHost = startHost;
  }

  prepare(request: SpawnRequest): Start {
    return (receive) => {
      const [idle] = this.#idle;
      const host: Host = idle ?? new Host(this.#startHost(request), this.#violation, () => this.#idle.delete(host));
      this.#idle.delete(host);
      return host.run(request, receive, () => this.#idle.size < MOST_IDLE && Boolean(this.#idle.add(host)));
    };
  }
}
