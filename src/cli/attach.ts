/** Joins this process's standard streams, terminal and signals to a program in a sandbox. */
import { spawnSync } from "node:child_process";
import type { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { isatty } from "node:tty";
import type { SandboxProcess } from "../isolation/index.ts";
import { HELPER_PATH } from "../paths.ts";
import { filterTerminal } from "../sandbox/programs/terminal-filter.ts";
import { processStatus } from "../sandbox/runs/owner.ts";
import type { SpawnOptions } from "../sandbox/types.ts";

/** How long a program may take to obey a signal that asks it to end. */
const GRACE_MS = 10_000;
const ENDING: NodeJS.Signals[] = ["SIGTERM", "SIGHUP"];
const FORWARDED: NodeJS.Signals[] = [...ENDING, "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2"];

/** A background job that touched its terminal would be stopped. */
function mayReadInput(): boolean {
  if (!isatty(0)) return true;
  const [, , group, , , foreground] = processStatus("self");
  return foreground === group || foreground === "-1";
}

export const onTerminal = () => isatty(0) && isatty(1) && mayReadInput();

const size = () => ({ columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 });

/** The program gets a terminal if we are on one, and a redirected stderr stays its own stream. */
export function terminalOptions(): SpawnOptions {
  if (!onTerminal()) return {};
  const { TERM, COLORTERM } = process.env;
  return {
    terminal: { ...size(), separateErrors: !isatty(2) },
    env: { ...(TERM && { TERM }), ...(COLORTERM && { COLORTERM }) },
  };
}

async function show(output: Readable, target: NodeJS.WriteStream, child: SandboxProcess): Promise<void> {
  const source = target.isTTY ? output.pipe(filterTerminal()) : output;
  source.pipe(target, { end: false });
  target.once("error", () => {
    source.unpipe(target).on("data", () => child.kill("SIGPIPE"));
    source.resume();
    child.kill("SIGPIPE");
  });
  await finished(source);
}

function takeTerminal(child: SandboxProcess): () => void {
  const resize = () => child.resize(size().columns, size().rows);
  process.stdin.setRawMode(true);
  spawnSync(HELPER_PATH, ["raw-output"], { stdio: [0, "ignore", "ignore"] });
  process.stdout.on("resize", resize);
  resize();
  return () => {
    process.stdout.off("resize", resize);
    process.stdin.setRawMode(false);
  };
}

/** Gives the exit code, and `shown`, which settles when a slow reader has taken the last output. */
export async function attach(
  child: SandboxProcess,
  { terminal }: SpawnOptions,
): Promise<{ code: number; shown: Promise<unknown> }> {
  // These stay until we exit, so that a second Ctrl-C cannot cut the clean-up short.
  for (const signal of FORWARDED) {
    process.on(signal, () => {
      child.kill(signal);
      if (ENDING.includes(signal)) setTimeout(() => child.kill("SIGKILL"), GRACE_MS).unref();
    });
  }
  const reads = mayReadInput();
  if (reads) process.stdin.on("error", () => child.stdin.end()).pipe(child.stdin);
  else child.stdin.end();
  const release = terminal && takeTerminal(child);
  const shown = Promise.all([show(child.stdout, process.stdout, child), show(child.stderr, process.stderr, child)]);
  const code = await child.exited;
  if (release) await shown.then(release);
  if (reads) process.stdin.destroy();
  return { code, shown };
}
