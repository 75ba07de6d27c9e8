import { finished } from "node:stream/promises";
import { BadArgument, CofferdamError } from "../../errors.ts";
import type { SandboxProcess } from "../../isolation/index.ts";
import { formatSize, parseDuration } from "../../policy/units.ts";
import type { ExecOptions } from "../types.ts";

export const TIMED_OUT = 124;
const MOST_OUTPUT = 64 * 1024 ** 2;
/** Each piece costs far more memory than one byte. */
const MOST_PIECES = 4096;
const LONGEST_TIMER = 2 ** 31 - 1;

function milliseconds(timeout: string | number): number {
  const value = typeof timeout === "number" ? timeout : parseDuration(timeout);
  if (value !== undefined && value > 0 && value <= LONGEST_TIMER) return value;
  throw new BadArgument("run", `${timeout} is no timeout`, { fix: 'Give one such as "30s", of at most 24 days.' });
}

/** Runs a program to its end, and keeps what it prints. */
export async function collect(start: () => SandboxProcess, options: ExecOptions) {
  const { input, timeout, maxOutput = MOST_OUTPUT, signal } = options;
  const deadline = timeout === undefined ? undefined : milliseconds(timeout);
  signal?.throwIfAborted();
  const child = start();
  let timedOut = false;
  let size = 0;
  const kill = () => child.kill("SIGKILL");
  const expire = () => {
    timedOut = true;
    kill();
  };
  const timer = deadline === undefined ? undefined : setTimeout(expire, deadline);
  signal?.addEventListener("abort", kill);
  const [stdout, stderr] = [child.stdout, child.stderr].map(async (stream) => {
    const [joined, chunks]: [Buffer[], Buffer[]] = [[], []];
    stream.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size > maxOutput) kill();
      else if (chunks.push(chunk) === MOST_PIECES) joined.push(Buffer.concat(chunks.splice(0)));
    });
    await finished(stream);
    return Buffer.concat([...joined, ...chunks]);
  }) as [Promise<Buffer>, Promise<Buffer>];
  child.stdin.end(input);
  const result = { exitCode: await child.exited, stdout: await stdout, stderr: await stderr };
  clearTimeout(timer);
  signal?.removeEventListener("abort", kill);
  signal?.throwIfAborted();
  if (child.refusal) throw child.refusal;
  if (size <= maxOutput) return timedOut ? { ...result, exitCode: TIMED_OUT } : result;
  throw new CofferdamError("run", `the output is larger than ${formatSize(maxOutput)}`, {
    fix: "Stream it with spawn, or raise maxOutput.",
  });
}
