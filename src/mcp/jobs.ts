/** The programs that a session's calls have started. One can outlive its call, so that no call outlasts its client. */
import { finished } from "node:stream/promises";
import { CofferdamError } from "../errors.ts";
import type { SandboxProcess } from "../isolation/index.ts";
import { formatDuration, formatSize } from "../policy/units.ts";
import { Capture } from "./capture.ts";

const MOST = { running: 8, remembered: 16, output: 64 << 20 };

export class Job {
  readonly id: number;
  readonly stdout = new Capture();
  readonly stderr = new Capture();
  readonly done: Promise<void>;
  exitCode: number | undefined;
  /** Why we killed it. */
  stopped: string | undefined;
  readonly #child: SandboxProcess;

  constructor(id: number, child: SandboxProcess, { input, timeout }: { input?: string; timeout: number }) {
    this.id = id;
    this.#child = child;
    const late = `it was still running after ${formatDuration(timeout)}. If it needs longer, raise timeout_seconds`;
    const timer = setTimeout(() => this.stop(late), timeout);
    for (const name of ["stdout", "stderr"] as const) {
      child[name].on("data", (chunk: Buffer) => {
        this[name].add(chunk);
        if (this.size > MOST.output) this.stop(`it printed over ${formatSize(MOST.output)}. Send its output to a file`);
      });
    }
    child.stdin.end(input);
    this.done = Promise.all([child.exited, finished(child.stdout), finished(child.stderr)]).then(([exitCode]) => {
      clearTimeout(timer);
      this.exitCode = exitCode;
    });
  }

  get running(): boolean {
    return this.exitCode === undefined;
  }

  get size(): number {
    return this.stdout.size + this.stderr.size;
  }

  stop(reason: string): void {
    if (!this.running || this.stopped) return;
    this.stopped = reason;
    this.#child.kill("SIGKILL");
  }
}

export class Jobs {
  readonly #all = new Map<number, Job>();
  #last = 0;

  start(spawn: () => SandboxProcess, options: { input?: string; timeout: number }): Job {
    const jobs = [...this.#all.values()];
    const running = jobs.filter((job) => job.running).map(({ id }) => id);
    if (running.length >= MOST.running) {
      throw new CofferdamError("run", `${running.length} jobs are running already: ${running.join(", ")}`, {
        fix: "Wait for one with read_output, or end one with stop_job.",
      });
    }
    const job = new Job(this.#last + 1, spawn(), options);
    this.#all.set(++this.#last, job);
    for (const { id } of jobs.filter(({ running }) => !running).slice(0, -MOST.remembered)) this.#all.delete(id);
    return job;
  }

  find(id: number): Job {
    const job = this.#all.get(id);
    if (job) return job;
    throw new CofferdamError("run", `there is no job ${id}`, {
      fix: `Give the job of a recent result. Those that run are kept, and the last ${MOST.remembered} that ended.`,
    });
  }
}
