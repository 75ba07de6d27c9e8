import type { Approvals } from "../authorization/approvals/index.ts";
import type { Approval, ApproveOptions, DenyOptions } from "../authorization/approvals/types.ts";
import type { ToolCall } from "../authorization/tool-call.ts";
import { CofferdamError } from "../errors.ts";
import type { Step } from "../evidence/cause.ts";
import type { Recorder, RunEvent } from "../evidence/events.ts";
import { readEvents } from "../evidence/read.ts";
import { type Capabilities, createProcess, type SandboxProcess } from "../isolation/index.ts";
import type { Verdict } from "../policy/actions.ts";
import { resolvePolicy } from "../policy/load.ts";
import type { Isolation, Policy, PolicyInput } from "../policy/types.ts";
import type { Snapshot } from "../state/snapshots/store.ts";
import type { ApplyOptions, ApplyResult, Change, Workspace } from "../state/workspace/index.ts";
import type { Authorization } from "./authorization.ts";
import { Direct } from "./direct.ts";
import { collect } from "./exec.ts";
import { Files } from "./files.ts";
import type { Assembly } from "./layers.ts";
import type { Programs } from "./programs.ts";
import { reclaim } from "./reclaim.ts";
import { Supervisor } from "./supervisor.ts";
import { filterTerminal } from "./terminal-filter.ts";
import type { ExecOptions, ExecResult, Receipt, SandboxOptions, SnapshotOptions, SpawnOptions } from "./types.ts";

/** Starts from a policy that a live run has had checked. The package does not export it, so nothing else can. */
export const START = Symbol("start");
/** What a gate outside the gateway needs of a run. The package does not export it either. */
export const GATE = Symbol("gate");
export const FOR_ONE_FORK: SnapshotOptions = { expires: "1h", transient: true };

/**
 * A running sandbox, inside all four layers. A process can hold many. Each dies with that process.
 *
 * @example
 * await using box = await Sandbox.create({ egress: { allow: [{ registry: "npm" }] } });
 * const { exitCode, stdout } = await box.exec(["npm", "test"]);
 */
export class Sandbox implements AsyncDisposable {
  /** The run's id, by which the command line knows it. */
  readonly id: string;
  readonly isolation: Isolation;
  /** True for a microVM that runs without KVM. */
  readonly emulated: boolean;
  readonly capabilities: Capabilities;
  /** The workspace's path, on the host and inside. */
  readonly workspace: string;
  /** For each published port of the sandbox, the port on the host's 127.0.0.1. */
  readonly ports: Readonly<Record<number, number>>;
  readonly files: Files;
  /** @internal */
  readonly direct: Direct;
  /** Settles once the sandbox has ended, for whatever reason, and has been cleaned up. It never rejects. */
  readonly ended: Promise<Receipt>;
  /** @internal */
  readonly [GATE]: Pick<Authorization, "authorize" | "observe"> &
    Pick<Programs, "blame"> & { record: Recorder; flush(): unknown; isOver(): boolean; setTimeout(ms: number): void };
  readonly #supervisor: Supervisor;
  readonly #programs: Programs;
  readonly #work: Workspace;
  readonly #approvals: Approvals;

  private constructor(
    supervisor: Supervisor,
    { authorization, boundary, programs, workspace, machine }: Assembly & { programs: Programs },
  ) {
    this.#supervisor = supervisor;
    this.#programs = programs;
    this.#work = workspace;
    this.#approvals = authorization.approvals;
    this[GATE] = {
      ...authorization,
      record: supervisor.log.record,
      blame: programs.blame,
      flush: () => boundary.flush(),
      isOver: () => supervisor.isOver,
      setTimeout: (ms) => supervisor.setTimeout(ms),
    };
    this.id = supervisor.id;
    this.isolation = supervisor.backend.tier;
    this.emulated = machine.emulated ?? false;
    this.capabilities = supervisor.backend.capabilities;
    this.workspace = workspace.inside;
    this.ports = Object.fromEntries(supervisor.ports.map(({ host, sandbox }) => [sandbox, host]));
    this.direct = new Direct(supervisor, programs, machine);
    this.files = new Files((args) => programs.helper(args), supervisor.log.record);
    this.ended = supervisor.ended;
  }

  /**
   * Starts a sandbox under a policy, which has the shape of the policy file.
   *
   * @throws CofferdamError if any part of the policy cannot be enforced here. Nothing has run by then.
   */
  static async create(policy: PolicyInput | Policy = {}, options: SandboxOptions = {}): Promise<Sandbox> {
    return Sandbox[START](resolvePolicy(policy), options);
  }

  /** @internal */
  static async [START](resolved: Policy, options: SandboxOptions): Promise<Sandbox> {
    const { kubernetes = process.env.COFFERDAM_KUBERNETES } = options;
    const remote = kubernetes
      ? (await import("./kubernetes.ts")).kubernetesBackend(kubernetes, resolved, options)
      : undefined;
    const warnings = await reclaim();
    const from = typeof options.from === "object" ? options.from.id : options.from;
    const restoration =
      from === undefined ? undefined : new (await import("./restore.ts")).Restoration(from, resolved, options);
    const supervisor = new Supervisor(resolved, options, warnings, restoration, remote);
    return new Sandbox(supervisor, await supervisor.start());
  }

  /** The snapshots that have not expired, oldest first: all, or one tenant's. */
  static async snapshots({ tenant }: { tenant?: string } = {}): Promise<Snapshot[]> {
    return (await import("../state/snapshots/store.ts")).listSnapshots(tenant);
  }

  /** Sandboxes that were started from it go on. With `tenant`, another tenant's snapshot is not found. */
  static async removeSnapshot(snapshot: string | { id: string }, { tenant }: { tenant?: string } = {}): Promise<void> {
    const id = typeof snapshot === "object" ? snapshot.id : snapshot;
    await (await import("../state/snapshots/store.ts")).removeSnapshot(id, tenant);
  }

  /** Runs a program to its end. No shell reads the command. A non-zero exit is a result, not an error. */
  async exec(command: readonly string[], options: ExecOptions = {}): Promise<ExecResult> {
    const { cwd, env, parent, trigger, traceparent } = options;
    const start = () => this.spawn(command, { cwd, env, parent, trigger, traceparent });
    const { exitCode, stdout, stderr } = await collect(start, options);
    return { exitCode, stdout: stdout.toString(), stderr: stderr.toString() };
  }

  /**
   * Starts a program, with streams. A terminal's output comes without clipboard and pass-through sequences.
   *
   * @example
   * const server = box.spawn(["npm", "run", "dev"]);
   * server.stdout.pipe(process.stdout);
   * server.stderr.pipe(process.stderr);
   */
  spawn(command: readonly string[], options: SpawnOptions = {}): SandboxProcess {
    const child = createProcess((receive) => this.#programs.open(command, options, receive));
    return options.terminal ? { ...child, stdout: child.stdout.pipe(filterTerminal()) } : child;
  }

  /** Adds an egress rule, written as for `--allow`, for the rest of the run. It is logged. */
  allow(rule: string): Promise<void> {
    return this.#supervisor.allow(rule);
  }

  /**
   * Decides on a tool of your own under the policy, logs that, and waits for a person where the policy asks.
   *
   * @example
   * const { allowed, reason, seq } = await box.authorize({ tool: "shell", input: { line } });
   * return allowed ? box.exec(["sh", "-c", line], { parent: seq }) : reason;
   */
  authorize(call: ToolCall): Promise<Verdict> {
    return this.#supervisor.authorize(call);
  }

  /**
   * Logs a link of the chain that needs no decision, and gives its `seq` for use as a `parent`.
   *
   * @example
   * const parent = box.step({ tool: "run_tests", trigger: { source: "issue 12", text } });
   */
  step(step: Step): number {
    return this.#supervisor.step(step);
  }

  /** The actions that are held for a person, oldest first. */
  approvals(): Approval[] {
    return this.#approvals.list();
  }

  /** Lets a held action happen: once, unless `uses` or `for` widens that. It rejects if it is no longer held. */
  async approve(id: string, options: ApproveOptions = {}): Promise<void> {
    this.#approvals.answer(id, { ...options, approved: true }, "library");
  }

  async deny(id: string, options: DenyOptions = {}): Promise<void> {
    this.#approvals.answer(id, { ...options, approved: false }, "library");
  }

  get paused(): boolean {
    return this.#supervisor.paused;
  }

  /** Stops every process where it is. New programs are refused until `resume`, and the timeout keeps running. */
  pause(): Promise<void> {
    return this.#supervisor.setPaused(true);
  }

  resume(): Promise<void> {
    return this.#supervisor.setPaused(false);
  }

  /**
   * Saves its files and, where `capabilities.snapshots` is `memory`, its running processes. The sandbox goes on.
   *
   * @example
   * const snapshot = await box.snapshot({ expires: "2h" });
   * await using copy = await Sandbox.create(policy, { from: snapshot });
   */
  snapshot(options: SnapshotOptions = {}): Promise<Snapshot> {
    return this.#supervisor.snapshot(options);
  }

  /**
   * Starts a copy under the same policy, as a run of its own. No snapshot is left behind. With `count`, it starts that
   * many from the same instant, or none; as microVMs, those share the memory that they do not write.
   */
  fork(options: { filesOnly?: boolean; count: number }): Promise<Sandbox[]>;
  fork(options?: { filesOnly?: boolean }): Promise<Sandbox>;
  async fork({ filesOnly, count }: { filesOnly?: boolean; count?: number } = {}): Promise<Sandbox | Sandbox[]> {
    if (count !== undefined && !(Number.isInteger(count) && count > 0)) {
      throw new CofferdamError("snapshot", `cannot start ${count} forks`, { fix: "Give a whole number, from 1 up." });
    }
    const { policy, ...inherited } = this.#supervisor.forFork();
    const from = await this.snapshot({ filesOnly, ...FOR_ONE_FORK });
    const forks: Sandbox[] = [];
    try {
      while (forks.length < (count ?? 1)) forks.push(await Sandbox[START](policy, { from, ...inherited }));
      return count === undefined ? (forks[0] as Sandbox) : forks;
    } catch (error) {
      await Promise.all(forks.map((fork) => fork.discard()));
      throw error;
    } finally {
      await Sandbox.removeSnapshot(from);
    }
  }

  /** What the sandbox changed in the workspace and nobody has applied. Like `diff` and `apply`, it works after `close`. */
  changes(): Promise<Change[]> {
    return this.#work.changes();
  }

  /** A patch for `git apply`, of all changes or those at `paths`. */
  diff(paths: string[] = []): Promise<string> {
    return this.#work.diff(paths);
  }

  /**
   * Writes all changes, or those at `paths`, to the host's workspace: wholly or not at all.
   *
   * @throws CofferdamError with the code `conflict` if the host's own edits cannot be merged.
   */
  apply(paths: string[] = [], options: ApplyOptions = {}): Promise<ApplyResult> {
    return this.#work.apply(paths, options);
  }

  /** Closes the sandbox, and deletes its unapplied work. */
  async discard(): Promise<void> {
    await this.close();
    await this.#work.discard();
  }

  /** The run's log so far. */
  events(): RunEvent[] {
    return [...readEvents(this.#supervisor.log.path)];
  }

  /** Ends every program inside, and the run's credentials. Unapplied work is kept. Calling it again is harmless. */
  close(): Promise<Receipt> {
    return this.#supervisor.end("closed");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}
