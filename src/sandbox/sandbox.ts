import type { RunEvent } from "../evidence/events.ts";
import { readEvents } from "../evidence/read.ts";
import { type Capabilities, createProcess, type SandboxProcess } from "../isolation/index.ts";
import { resolvePolicy } from "../policy/load.ts";
import type { Isolation, Policy, PolicyInput } from "../policy/types.ts";
import type { ApplyOptions, ApplyResult, Change, Workspace } from "../state/workspace/index.ts";
import { collect } from "./exec.ts";
import { Files } from "./files.ts";
import type { Assembly } from "./layers.ts";
import type { Programs } from "./programs.ts";
import { reclaim } from "./reclaim.ts";
import { Supervisor } from "./supervisor.ts";
import { filterTerminal } from "./terminal-filter.ts";
import type { ExecOptions, ExecResult, Receipt, SandboxOptions, SpawnOptions } from "./types.ts";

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
  /** Settles once the sandbox has ended, for whatever reason, and has been cleaned up. It never rejects. */
  readonly ended: Promise<Receipt>;
  readonly #supervisor: Supervisor;
  readonly #programs: Programs;
  readonly #work: Workspace;

  private constructor(supervisor: Supervisor, { programs, workspace, machine }: Assembly & { programs: Programs }) {
    this.#supervisor = supervisor;
    this.#programs = programs;
    this.#work = workspace;
    this.id = supervisor.id;
    this.isolation = supervisor.backend.tier;
    this.emulated = machine.emulated ?? false;
    this.capabilities = supervisor.backend.capabilities;
    this.workspace = workspace.path;
    this.ports = Object.fromEntries(supervisor.ports.map(({ host, sandbox }) => [sandbox, host]));
    this.files = new Files((args) => programs.helper(args), supervisor.log.record);
    this.ended = supervisor.ended;
  }

  /**
   * Starts a sandbox under a policy, which has the shape of the policy file.
   *
   * @throws CofferdamError if any part of the policy cannot be enforced here. Nothing has run by then.
   */
  static async create(policy: PolicyInput | Policy = {}, options: SandboxOptions = {}): Promise<Sandbox> {
    const resolved = resolvePolicy(policy);
    const supervisor = new Supervisor(resolved, options, await reclaim());
    return new Sandbox(supervisor, await supervisor.start());
  }

  /** Runs a program to its end. No shell reads the command. A non-zero exit is a result, not an error. */
  async exec(command: readonly string[], options: ExecOptions = {}): Promise<ExecResult> {
    const { cwd, env } = options;
    const { exitCode, stdout, stderr } = await collect(() => this.spawn(command, { cwd, env }), options);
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
