import { resolve } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { causeOf } from "../../evidence/cause.ts";
import type { EventLog } from "../../evidence/log.ts";
import { Frame, type FrameSink } from "../../isolation/frames.ts";
import { createProcess, GUEST_HELPER, type SandboxProcess } from "../../isolation/index.ts";
import type { SpawnOptions } from "../types.ts";
import type { Assembly } from "../wiring/layers.ts";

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
  readonly #assembly: Assembly;
  readonly #log: EventLog;
  readonly #requireLive: () => void;
  readonly #running = new Set<number>();
  #first: number | undefined;
  #call: number | undefined;

  constructor(assembly: Assembly, log: EventLog, requireLive: () => void) {
    this.#assembly = assembly;
    this.#log = log;
    this.#requireLive = requireLive;
  }

  open(argv: readonly string[], options: SpawnOptions, receive: FrameSink, label?: string): FrameSink {
    this.#requireLive();
    if (!Array.isArray(argv) || argv.some((word) => typeof word !== "string")) {
      throw new CofferdamError("run", "a command is an array of strings", {
        fix: 'For a shell line: ["sh", "-c", LINE]',
      });
    }
    const { machine, workspace, boundary, refuseSecrets } = this.#assembly;
    const { terminal } = options;
    const cause = causeOf(options, this.#log, refuseSecrets);
    const cwd = resolve(workspace.inside, options.cwd ?? ".");
    const env = { ...(terminal && { TERM: "xterm-256color" }), ...this.#assembly.env, PWD: cwd, ...options.env };
    const onId = (id: number) => boundary.requested(id, seq, options.acting);
    const start = machine.channel.prepare({ argv, cwd, env, terminal, label, onId });
    refuseSecrets([cwd, ...argv, ...Object.values(options.env ?? {})]);
    const seq: number = this.#log.record({
      type: "exec",
      ...cause,
      argv: abridge(argv),
      cwd,
      terminal: terminal && true,
    });
    this.#first ??= seq;
    this.#running.add(seq);
    this.#attribute();
    return start((type, payload) => {
      if (type !== Frame.exit) return receive(type, payload);
      // Whoever hears that it has ended finds all that it did in the log.
      Promise.resolve(boundary.flush()).then(() => {
        this.#exited(seq, payload.readUInt32LE(0));
        receive(type, payload);
      });
    });
  }

  /** Runs our own helper inside, as the workload. */
  helper(args: string[]): SandboxProcess {
    this.#requireLive();
    const { machine, workspace, boundary } = this.#assembly;
    const request = { argv: [GUEST_HELPER, ...args], cwd: workspace.inside, env: {}, onId: boundary.requested };
    return createProcess(machine.channel.prepare(request));
  }

  /** What names no process, such as a limit, is put down to a program only while no other runs. */
  #attribute(): void {
    const [only, other] = this.#running;
    this.#log.parent = only !== undefined && other === undefined ? (this.#call ?? only) : 1;
  }

  /** Names the event that a program which runs alone is acting on, such as a call to an MCP server. */
  readonly blame = (seq: number | undefined): void => {
    this.#call = seq;
    this.#assembly.boundary.blame(this.#running.size === 1 ? seq : undefined);
    this.#attribute();
  };

  #exited(seq: number, exitCode: number): void {
    this.#running.delete(seq);
    this.#attribute();
    if (seq === this.#first) this.firstExitCode = exitCode;
    this.#log.note({ type: "exit", parent: seq, exitCode });
  }
}
