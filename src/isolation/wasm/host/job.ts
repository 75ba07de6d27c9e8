/** One evaluation, as a runtime sees it. */
import { readSync, writeSync } from "node:fs";
import { errnoOf } from "../../../errors.ts";
import { LARGEST_CHUNK } from "../../frames.ts";
import { WORKLOAD_PREFIX } from "../layout.ts";

export interface Job {
  argv: string[];
  env: Record<string, string>;
  /** Waits for more of standard input, and is empty at its end. */
  read(): Buffer;
  /** Waits until the reader has room. */
  write(stream: 1 | 2, bytes: Uint8Array): void;
}

/** Ends a job with our own words. */
export class Failure extends Error {
  readonly exitCode: number;

  constructor(exitCode: number, message: string) {
    super(`cofferdam: ${message}\n`);
    this.exitCode = exitCode;
  }
}

/** Why a program's file could not be read, with the code that a shell would give. */
export function unreadable(path: string, error: unknown): Failure {
  if (errnoOf(error) === "ENOENT") return new Failure(127, `${path}: no such file in the sandbox`);
  return new Failure(126, `${path}: cannot be read (${errnoOf(error)})`);
}

/** Not through `process.stdin` or `process.stdout`: opening those makes the descriptors non-blocking. */
export const standardStreams: Pick<Job, "read" | "write"> = {
  read() {
    const buffer = Buffer.allocUnsafe(LARGEST_CHUNK);
    return buffer.subarray(0, readSync(0, buffer));
  },
  write(stream, bytes) {
    for (let at = 0; at < bytes.length; ) at += writeSync(stream, bytes, at);
  },
};

/** Gives the exit code, having told a `Failure` to the job's reader. */
export async function attempt(job: Job, run: (job: Job) => Promise<number>): Promise<number> {
  try {
    return await run(job);
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    job.write(2, Buffer.from(error.message));
    return error.exitCode;
  }
}

/** For a host that was started for one job, which has the process's own streams, directory and terminal. */
export async function runAlone(run: (job: Job) => Promise<number>): Promise<never> {
  const variables = Object.entries(process.env).flatMap(([name, value = ""]) =>
    name.startsWith(WORKLOAD_PREFIX) ? [[name.slice(WORKLOAD_PREFIX.length), value]] : [],
  );
  const job = { ...standardStreams, argv: process.argv.slice(2), env: Object.fromEntries(variables) };
  process.exit(await attempt(job, run));
}
