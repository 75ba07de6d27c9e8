/** What a server that speaks another sandbox's protocol needs, and the library does not offer. */
import type { Recorder } from "../../evidence/events.ts";
import type { Machine, Usage } from "../../isolation/backend.ts";
import { Frame, type FrameSink } from "../../isolation/frames.ts";
import { createProcess, type SandboxProcess } from "../../isolation/index.ts";
import type { Supervisor } from "../supervisor.ts";
import type { SpawnOptions } from "../types.ts";
import type { Programs } from "./programs.ts";

export interface Labelled extends SandboxProcess {
  /** The guest's word. Undefined if there is no such process. */
  started: Promise<{ pid: number; label: string } | undefined>;
}

function labelled(connect: (receive: FrameSink) => FrameSink): Labelled {
  let settle: (found?: Awaited<Labelled["started"]>) => void;
  const started: Labelled["started"] = new Promise((resolve) => {
    settle = resolve;
  });
  const child = createProcess((receive) =>
    connect((type, payload) => {
      if (type !== Frame.label) return receive(type, payload);
      const [, pid, label = ""] = /^(\d{1,9}) (.*)$/s.exec(payload.toString()) ?? [];
      settle(pid ? { pid: Number(pid), label } : undefined);
    }),
  );
  child.exited.then(() => settle());
  return { ...child, started };
}

export class Direct {
  readonly record: Recorder;
  /** The sandbox's PATH, if that is the host's, and neither an image's nor the policy's. */
  readonly hostPath: string | undefined;
  readonly #supervisor: Supervisor;
  readonly #programs: Programs;
  readonly #machine: Machine;

  constructor(supervisor: Supervisor, programs: Programs, machine: Machine, hostPath?: string) {
    this.hostPath = hostPath;
    this.record = supervisor.log.record;
    this.#supervisor = supervisor;
    this.#programs = programs;
    this.#machine = machine;
  }

  /** Whether the workload is its image's root. */
  get isRoot(): boolean {
    return this.#supervisor.forFork().policy.root;
  }

  /** As `Sandbox.spawn`, but a terminal's output is not filtered. The guest keeps `label`, of up to 60 kB, for `adopt`. */
  spawn(command: readonly string[], options: SpawnOptions, label: string): Labelled {
    return labelled((receive) => this.#programs.open(command, options, receive, label));
  }

  /**
   * After a restore: takes over the streams of the process with this label, or else of the next labelled one, that an
   * earlier run started. One whose label starts with `@` is found only by its label.
   */
  adopt(label?: string): Labelled {
    return labelled((receive) => this.#machine.channel.adopt(receive, label));
  }

  /** Runs our own helper inside, as the workload. */
  helper(args: string[]): SandboxProcess {
    return this.#programs.helper(args);
  }

  async usage(): Promise<Usage | undefined> {
    return this.#machine.usage?.();
  }
}
