/** Starts the C helper, which builds the namespaces from a plan. native/launch/launch.h describes its processes. */
import { type ChildProcess, spawn } from "node:child_process";
import type { Socket as DatagramSocket } from "node:dgram";
import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import type { Duplex, Readable, Writable } from "node:stream";
import { HELPER_PATH } from "../paths.ts";
import type { CgroupPort, Cgroups } from "../policy/ports.ts";
import {
  type Enforcers,
  type Limit,
  type Machine,
  type MachineSpec,
  TIMEOUT_MARGIN_MS,
  type Usage,
} from "./backend.ts";
import { Channel } from "./channel.ts";
import { pathPairs, Records } from "./records.ts";
import { encodePart, type Word } from "./words.ts";

const START_DEADLINE_MS = 60_000;
const STOP_DEADLINE_MS = 10_000;
const MOST_ERROR_TEXT = 4096;
const ACCEPTED = { pauseOnConnect: true, allowHalfOpen: true, noDelay: true };

/** One instruction for the helper: a verb and its arguments. */
export type Step = Word[];

export interface Engine {
  /** The most threads that the host may have to run for it. */
  tasks: number;
  pids(cgroups: Cgroups): Enforcers["pids"];
  /** The ids and the kind of link: what the namespaces are built from, while `steps` is worked out. */
  namespaces: Step[];
  steps(cgroups: Cgroups): Step[];
}

type Report =
  | { type: "hello" | "listener" | "resolver" | "stopped" | "unheard" }
  | { type: "packet"; protocol: number; address: string; port: number }
  | { type: "done"; code: number }
  | ({ type: "usage" } & Usage)
  | { type: "flood"; count: number }
  | { type: "limit"; limit: Limit };

/** What the keeper can be told. native/launch/supervisor.c has the same characters. */
const ORDERS = { pause: "<", resume: ">", reset: "~", save: "#", goOn: "+", limitTime: "@" };

export interface Launched extends Machine {
  /** Gives the keeper's answer, or undefined if the sandbox ended first. */
  order(name: keyof typeof ORDERS, argument?: string): Promise<number | undefined>;
}

class StartFailure extends Error {}

const closed = (stream: Readable) => new Promise<void>((resolve) => stream.once("close", resolve));

class Helper {
  readonly child: ChildProcess;
  /** False if it ended without a word. */
  readonly greeted: Promise<boolean>;
  readonly stopped: Promise<string>;
  readonly gone: Promise<void>;
  readonly records: Records;
  readonly #awaited: ((code?: number) => void)[] = [];
  readonly #measuring: ((usage?: Usage) => void)[] = [];
  #errors = "";

  constructor({ on, scratch, recording }: MachineSpec, wrapper?: CgroupPort["wrapper"]) {
    // The last word is only a label, by which the kill switch finds a run's launcher.
    const [program = HELPER_PATH, ...args] = [...(wrapper?.argv ?? []), HELPER_PATH, "launch", scratch];
    // In a session of its own, so that the terminal's signals reach the workload only through us.
    const options = { env: wrapper?.env ?? {}, cwd: "/", detached: true };
    const child = spawn(program, args, { ...options, stdio: ["pipe", "pipe", "pipe", "ipc", "pipe", "pipe"] });
    this.child = child;
    this.records = new Records(child.stdio.at(5) as Duplex, recording, on.violation);
    const [stdout, stderr] = [child.stdout as Readable, child.stderr as Readable];
    const note = (text: string) => {
      this.#errors = (this.#errors + text).slice(0, MOST_ERROR_TEXT);
    };
    stderr.setEncoding("utf8").on("data", note);
    child.on("error", (error) => note(error.message));
    this.gone = new Promise((resolve) => child.once("close", () => resolve()));
    const said = (type: Report["type"]) =>
      new Promise<boolean>((resolve) => {
        child.on("message", (report: Report) => report.type === type && resolve(true));
        this.gone.then(() => resolve(false));
      });
    this.greeted = said("hello");
    const endings = [said("stopped"), closed(stdout), closed(stderr), this.records.ended];
    this.stopped = Promise.all(endings).then(() => this.#errors.trim());
    child.on("message", (report: Report, handle) => {
      if (report.type === "listener") on.listener(createServer(ACCEPTED).listen(handle));
      if (report.type === "resolver") on.resolver(handle as DatagramSocket);
      if (report.type === "packet") on.packet(report);
      if (report.type === "done") this.#awaited.shift()?.(report.code);
      if (report.type === "usage") this.#measuring.shift()?.(report);
      if (report.type === "unheard") this.records.cutShort();
      if (report.type === "flood") on.flood(report.count);
      if (report.type === "limit") on.limit(report.limit);
    });
    this.gone.then(() => {
      for (const settle of [...this.#awaited.splice(0), ...this.#measuring.splice(0)]) settle();
    });
  }

  readonly order: Launched["order"] = async (name, argument = "") => {
    if (!this.child.connected) return undefined;
    this.child.send(argument + ORDERS[name], () => {});
    return new Promise((resolve) => this.#awaited.push(resolve));
  };

  readonly usage: Machine["usage"] = async () => {
    if (!this.child.connected) return undefined;
    this.child.send("?", () => {});
    return new Promise((resolve) => this.#measuring.push(resolve));
  };

  stop(): void {
    if (this.child.connected) this.child.send("!", () => {});
    // The keeper dies with the launcher, and the kernel then kills all that is inside.
    const timer = setTimeout(() => this.child.kill("SIGKILL"), STOP_DEADLINE_MS).unref();
    this.gone.then(() => clearTimeout(timer));
  }
}

/** Without a service manager that answers, there is no scope to be had, and the watchdog stands in. */
async function startHelper(spec: MachineSpec): Promise<{ helper: Helper; scoped?: number }> {
  const wrapped = spec.cgroups.wrapper && new Helper(spec, spec.cgroups.wrapper);
  if (wrapped && (await wrapped.greeted)) return { helper: wrapped, scoped: wrapped.child.pid };
  return { helper: new Helper(spec) };
}

function limitSteps(limits: MachineSpec["limits"], { join, counters, enforced }: Cgroups): Step[] {
  const { memory, cpus, disk, timeout = Infinity } = limits;
  return [
    ...join.map((file) => ["cgroup", file]),
    ...counters.map(({ limit, file, key }) => ["counter", limit, file, key]),
    ["watch-memory", enforced.includes("memory") ? 0 : memory],
    ["watch-millicpus", enforced.includes("cpus") ? 0 : Math.round((cpus ?? 0) * 1000)],
    ["watch-disk", disk],
    ["watch-milliseconds", timeout === Infinity ? 0 : timeout + TIMEOUT_MARGIN_MS],
  ];
}

export async function launch(spec: MachineSpec, engine: Engine): Promise<Launched> {
  const { helper, scoped } = await startHelper(spec);
  const { child, stopped, gone, order, records, usage } = helper;
  const plan = (child.stdio[4] as Writable).on("error", () => {});
  let deadline: NodeJS.Timeout | undefined;
  try {
    const cgroups = spec.cgroups.create(engine.tasks, scoped);
    const stage = join(spec.scratch, "stage");
    mkdirSync(stage, { recursive: true, mode: 0o700 });
    plan.write(encodePart([...limitSteps(spec.limits, cgroups), ["stage", stage], ...engine.namespaces]));
    const recorded = [["paths", ...pathPairs(spec.recording)], ...(spec.recording?.calls ? [["record"]] : [])];
    plan.end(encodePart([...recorded, ...engine.steps(cgroups)]));
    const channel = await new Promise<Channel>((resolve, reject) => {
      const channel: Channel = new Channel(child.stdout as Readable, child.stdin as Writable, {
        ready: () => resolve(channel),
        full: () => spec.on.limit("pids"),
        violation: spec.on.violation,
      });
      if (spec.restore) channel.reset();
      stopped.then((errors) => reject(new StartFailure(errors)));
      deadline = setTimeout(() => reject(new StartFailure("it did not start within a minute")), START_DEADLINE_MS);
    });
    const by = (limit: "memory" | "cpus") => (cgroups.enforced.includes(limit) ? "cgroup" : "watchdog");
    const enforcers: Enforcers = { memory: by("memory"), pids: engine.pids(cgroups), disk: "watchdog" };
    if (spec.limits.cpus) enforcers.cpus = by("cpus");
    const pause = async () => void (await order("pause"));
    const resume = async () => void (await order("resume"));
    return {
      channel,
      enforcers,
      stopped,
      gone,
      order,
      pause,
      resume,
      usage,
      limitTime: (ms) => void order("limitTime", (ms + TIMEOUT_MARGIN_MS).toString(16).padStart(16, "0")),
      flush: records.flush,
      stop: () => helper.stop(),
    };
  } catch (error) {
    child.kill("SIGKILL");
    await gone;
    throw error instanceof StartFailure ? (await import("./diagnose.ts")).diagnose(error.message) : error;
  } finally {
    clearTimeout(deadline);
  }
}
