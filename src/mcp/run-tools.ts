/** The tools that run programs. */
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { CofferdamError } from "../errors.ts";
import { GATE, type Sandbox } from "../sandbox/sandbox.ts";
import { SHOWN } from "./capture.ts";
import { type Define, READS, type Reply } from "./define.ts";
import type { Job } from "./jobs.ts";
import type { Call, Session } from "./session.ts";

/** Linux takes 128 KiB in one argument. As an argument, what ran is in the log. */
const LONGEST_SOURCE = 120_000;
const LOOK_MS = 500;
const STREAMS = ["stdout", "stderr"] as const;

const JOB = z.int().min(1).describe("The job of an earlier result");
const WAIT = z
  .number()
  .min(0)
  .max(3600)
  // Many clients give up after a minute.
  .default(45)
  .describe("How long to wait for its end. After that it goes on as a job. Give 0 or 1 for a server");
const OPTIONS = {
  cwd: z.string().optional().describe("Relative to the workspace, which is the default"),
  stdin: z.string().optional().describe("The whole standard input. By default it is empty"),
  timeout_seconds: z.number().min(0.1).max(86_400).default(600).describe("It is killed after this long"),
  wait_seconds: WAIT,
};
const RESULT = {
  job: z.int(),
  status: z.enum(["exited", "running", "killed"]),
  exitCode: z.int().optional(),
  reason: z.string().optional().describe("Why it was killed, or what to do next"),
  stdout: z.string(),
  stderr: z.string(),
};
type Result = z.output<z.ZodObject<typeof RESULT>>;

/** Stops early when only a person can move things on, and the model may not know that yet. */
async function waitFor(job: Job, seconds: number, { box, signal }: Call, known: string[]): Promise<void> {
  const deadline = performance.now() + seconds * 1000;
  const cancel = () => job.stop("its call was cancelled");
  signal.addEventListener("abort", cancel);
  while (job.running && performance.now() < deadline) {
    await Promise.race([job.done, sleep(Math.min(LOOK_MS, deadline - performance.now()), 0, { ref: false })]);
    if (box.paused || heldIn(box).some((id) => !known.includes(id))) break;
  }
  signal.removeEventListener("abort", cancel);
}

const heldIn = (box: Sandbox) => box.approvals().map(({ id }) => id);

function fresh(job: Job, stream: (typeof STREAMS)[number]): string {
  return job[stream].fresh(
    (offset, length) =>
      `[${length} bytes cut. To see them: read_output ${JSON.stringify({ job: job.id, stream, offset })}]`,
  );
}

function reply(job: Job, box: Sandbox, output = { stdout: fresh(job, "stdout"), stderr: fresh(job, "stderr") }) {
  const stopped = job.stopped ?? (job.exitCode && box[GATE].isOver() ? "the sandbox ended" : undefined);
  const status = job.running ? "running" : stopped ? "killed" : "exited";
  const reason = job.running ? "Wait for it with read_output, or end it with stop_job" : stopped;
  const summary = {
    running: `Job ${job.id} is still running. ${reason}.`,
    killed: `Job ${job.id} was killed: ${reason}.`,
    exited: `Job ${job.id} exited with ${job.exitCode}.`,
  }[status];
  const parts = STREAMS.flatMap((name) => (output[name] ? [`${name}:\n${output[name]}`] : []));
  return {
    data: { job: job.id, status, exitCode: job.exitCode, reason, ...output },
    content: [summary, ...parts].join("\n"),
    isError: status === "killed",
  } satisfies Reply<Result>;
}

function pageOf(job: Job, stream: (typeof STREAMS)[number], offset: number) {
  const { text, start, end } = job[stream].page(offset);
  const lost = start >= offset + 4 ? `[Bytes ${offset} to ${start} were not kept. Send such output to a file.]\n` : "";
  const more = end < job[stream].size ? `\n[${job[stream].size - end} more bytes follow, from offset ${end}.]` : "";
  return { stdout: "", stderr: "", [stream]: lost + text + more };
}

export function addRunTools(define: Define, { jobs, policy }: Session): void {
  const isWasm = policy.isolation === "wasm";
  const { allow, ask } = policy.egress;
  const annotations = { readOnlyHint: false, destructiveHint: true, openWorldHint: allow.length + ask.length > 0 };
  const bounds = `Of long output you get the first and last ${SHOWN / 2} bytes, and read_output gives the rest.`;

  async function run(argv: string[], options: z.output<z.ZodObject<typeof OPTIONS>>, call: Call) {
    const { box, parent, signal } = call;
    if (argv.some((word) => Buffer.byteLength(word) > LONGEST_SOURCE)) {
      throw new CofferdamError("run", `it is longer than ${LONGEST_SOURCE} bytes`, {
        fix: "Save it with write_file, and run that file.",
      });
    }
    signal.throwIfAborted();
    const known = heldIn(box);
    const spawn = () => box.spawn(argv, { cwd: options.cwd, parent, env: { PYTHONUNBUFFERED: "1" } });
    const job = jobs.start(spawn, { input: options.stdin, timeout: options.timeout_seconds * 1000 });
    await waitFor(job, options.wait_seconds, call, known);
    return reply(job, box);
  }

  let hasBash = false;
  if (!isWasm) {
    define("run_command", {
      title: "Run a command",
      description:
        "Runs a shell command in the sandbox, with bash, or sh where there is none. Each call is a new shell with no " +
        `terminal: files persist, but not the directory or variables. ${bounds}`,
      annotations,
      input: { command: z.string().min(1).describe("Such as: npm test"), ...OPTIONS },
      output: RESULT,
      async run({ command, ...options }, call) {
        hasBash ||= (await call.box.files.stat("/bin/bash")) !== undefined;
        return run([hasBash ? "/bin/bash" : "sh", "-c", "--", command], options, call);
      },
    });
  }

  define("run_code", {
    title: "Run code",
    description:
      `Runs Python or JavaScript (${isWasm ? "Pyodide and QuickJS" : "python3 and node"}) in the sandbox. Print what ` +
      "you want to see. Each call is a new process: files persist, but not variables. To see a chart, save it as a " +
      `PNG and use read_file. ${bounds}`,
    annotations,
    input: { language: z.enum(["python", "javascript"]), code: z.string().min(1), ...OPTIONS },
    output: RESULT,
    run({ language, code, ...options }, call) {
      const javascript = isWasm ? ["js", "-e", code] : ["node", `--eval=${code}`];
      return run(language === "python" ? ["python3", "-c", code] : javascript, options, call);
    },
  });

  define("read_output", {
    title: "Read a job's output",
    description:
      "Waits for a job, and gives what it has printed since its last result. With offset, it gives a part of the " +
      "output that was cut instead, at once.",
    annotations: READS,
    input: {
      job: JOB,
      wait_seconds: WAIT.describe("How long to wait for its end"),
      stream: z.enum(STREAMS).default("stdout").describe("Which output offset refers to"),
      offset: z.int().min(0).optional().describe("In bytes"),
    },
    output: RESULT,
    async run({ job: id, wait_seconds, stream, offset }, call) {
      const job = jobs.find(id);
      if (offset !== undefined) return { ...reply(job, call.box, pageOf(job, stream, offset)), isError: false };
      await waitFor(job, wait_seconds, call, heldIn(call.box));
      return reply(job, call.box);
    },
  });

  define("stop_job", {
    title: "Stop a job",
    description: "Kills a running job and its process group, and gives the rest of its output.",
    annotations: { readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false },
    input: { job: JOB },
    output: RESULT,
    async run({ job: id }, call) {
      const job = jobs.find(id);
      job.stop("stop_job was called");
      await waitFor(job, 10, call, heldIn(call.box));
      return { ...reply(job, call.box), isError: false };
    },
  });
}
