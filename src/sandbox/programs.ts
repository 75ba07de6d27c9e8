import { resolve } from "node:path";
import { CofferdamError } from "../errors.ts";
import type { EventLog } from "../evidence/log.ts";
import { Frame, type FrameSink } from "../isolation/frames.ts";
import {
  createProcess,
  GUEST_HELPER,
  type Machine,
  type SandboxProcess,
  type SpawnRequest,
} from "../isolation/index.ts";
import type { SpawnOptions } from "./types.ts";

const MOST_LOGGED = { words: 256, characters: 2048 };

/** A list short enough for the log. */
export function abridge(words: readonly string[]): string[] {
  const kept = words
    .slice(0, MOST_LOGGED.words)
    .map((word) => (word.length > MOST_LOGGED.characters ? `${word.slice(0, MOST_LOGGED.characters)}…` : word));
  return words.length > kept.length ? [...kept, `… and ${words.length - kept.length} more`] : kept;
}

/** Starts programs in one sandbox, and logs each with its exit. */
export class Programs {
  /** Undefined until the first program has exited. */
  firstExitCode: number | undefined;
  readonly #channel: Machine["channel"];
  readonly #log: EventLog;
  readonly #defaults: Pick<SpawnRequest, "cwd" | "env">;
  readonly #requireLive: () => void;
  readonly #running = new Set<number>();
  #first: number | undefined;

  constructor(
    channel: Machine["channel"],
    log: EventLog,
    defaults: Pick<SpawnRequest, "cwd" | "env">,
    requireLive: () => void,
  ) {
    this.#channel = channel;
    this.#log = log;
    this.#defaults = defaults;
    this.#requireLive = requireLive;
  }

  open(argv: readonly string[], options: SpawnOptions, receive: FrameSink): FrameSink {
    this.#requireLive();
    if (!Array.isArray(argv) || argv.some((word) => typeof word !== "string")) {
      throw new CofferdamError("run", "a command is an array of strings", {
        fix: 'For a shell line: ["sh", "-c", LINE]',
      });
    }
    const { terminal } = options;
    const cwd = resolve(this.#defaults.cwd, options.cwd ?? ".");
    const env = { ...(terminal && { TERM: "xterm-256color" }), ...this.#defaults.env, PWD: cwd, ...options.env };
    const start = this.#channel.prepare({ argv, cwd, env, terminal });
    const seq = this.#log.record({ type: "exec", parent: 1, argv: abridge(argv), cwd, terminal: terminal && true });
    this.#first ??= seq;
    this.#running.add(seq);
    this.#attribute();
    return start((type, payload) => {
      if (type === Frame.exit) this.#exited(seq, payload.readUInt32LE(0));
      receive(type, payload);
    });
  }

  /** Runs our own helper inside, as the workload. */
  helper(args: string[]): SandboxProcess {
    this.#requireLive();
    return createProcess(this.#channel.prepare({ argv: [GUEST_HELPER, ...args], cwd: this.#defaults.cwd, env: {} }));
  }

  /** A connection does not say which program made it, so it is put down to one only while no other runs. */
  #attribute(): void {
    const [only, other] = this.#running;
    this.#log.parent = only !== undefined && other === undefined ? only : 1;
  }

  #exited(seq: number, exitCode: number): void {
    this.#running.delete(seq);
    this.#attribute();
    if (seq === this.#first) this.firstExitCode = exitCode;
    try {
      this.#log.record({ type: "exit", parent: seq, exitCode });
    } catch {
      // A log that fails ends the run by itself.
    }
  }
}
