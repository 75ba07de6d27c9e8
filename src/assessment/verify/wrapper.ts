/** Checks anyone's sandbox, through a command that runs `sh` in it. */
import { spawn } from "node:child_process";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { formatDuration, formatSize } from "../../policy/units.ts";
import { printable } from "../../text.ts";
import { layCanaries } from "./canaries.ts";
import { readHost } from "./host.ts";
import { judge } from "./judge.ts";
import { probeScript, readSections } from "./probe.ts";
import type { Verification } from "./types.ts";

export const MOST_OUTPUT = 4 * 1024 ** 2;
const GRACE_MS = 2000;

export interface Bounds {
  /** For the probe, in milliseconds. */
  deadline: number;
  signal?: AbortSignal;
}

export const tooSlow = (deadline: number) =>
  new CofferdamError("run", `the probe did not finish in ${formatDuration(deadline)}`, { fix: "Raise --deadline." });

/** Its last words, as text. */
export const lastWords = (stderr: string) => stderr.slice(-600).split(/\r?\n/).filter(Boolean).map(printable);

function runThrough([program = "", ...args]: string[], script: string, { deadline, signal }: Bounds): Promise<string> {
  signal?.throwIfAborted();
  const child = spawn(program, args);
  const output = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  let size = 0;
  let failure: unknown;
  const stop = (reason: unknown) => {
    if (failure) return;
    failure = reason;
    // SIGTERM first, which docker passes on. What the wrapper started may keep the pipes open.
    child.kill();
    setTimeout(() => child.kill("SIGKILL"), GRACE_MS).unref();
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
  };
  const timer = setTimeout(() => stop(tooSlow(deadline)), deadline);
  signal?.addEventListener("abort", () => stop(signal.reason));
  for (const name of ["stdout", "stderr"] as const) {
    child[name].on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= MOST_OUTPUT) return output[name].push(chunk);
      const fix = "It must run the command that is added to it, and print little else.";
      stop(new CofferdamError("run", `the wrapper printed more than ${formatSize(MOST_OUTPUT)}`, { fix }));
    });
  }
  child.stdin.on("error", () => {}).end(script);
  child.on("error", (cause) => {
    const fix = "Give a command that runs another, as in: cofferdam verify -- docker run --rm -i IMAGE";
    failure ??= new CofferdamError("run", `cannot start ${printable(program)}: ${errnoOf(cause)}`, { fix, cause });
  });
  return new Promise((resolve, reject) => {
    child.on("close", (code, killer) => {
      clearTimeout(timer);
      if (!failure && code === 0) return resolve(Buffer.concat(output.stdout).toString());
      const fix = [
        ...lastWords(Buffer.concat(output.stderr).toString()),
        "Check that it can run `sh`, with no terminal.",
      ];
      reject(failure ?? new CofferdamError("run", `the wrapper ended with ${killer ?? `code ${code}`}`, { fix }));
    });
  });
}

export async function verifyWrapper(wrapper: string[], bounds: Bounds): Promise<Verification> {
  const host = await readHost(process.cwd(), wrapper);
  using canaries = await layCanaries();
  const script = probeScript({ ...canaries.errand, dialsOn: host.bootId ?? false });
  // Not `bash`, which is also the name of an image.
  const command = /^(\/.*\/)?sh$|^\/.*\/(ba|da|a)sh$/.test(wrapper.at(-1) ?? "") ? wrapper : [...wrapper, "sh"];
  const sections = readSections(await runThrough(command, script, bounds), canaries.errand.tag);
  return judge({ sections, host, canary: canaries.result(), wrapper });
}
