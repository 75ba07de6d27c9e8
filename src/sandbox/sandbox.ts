import type { Approval, ApproveOptions, DenyOptions } from "../authorization/approvals/types.ts";
import type { ToolCall } from "../authorization/tool-call.ts";
import { CofferdamError } from "../errors.ts";
import type { Step } from "../evidence/cause.ts";
import type { RunEvent } from "../evidence/events.ts";
import type { Capabilities, SandboxProcess } from "../isolation/index.ts";
import type { Verdict } from "../policy/actions.ts";
import { resolvePolicy } from "../policy/load.ts";
import type { Isolation, Policy, PolicyInput } from "../policy/types.ts";
import type { Snapshot } from "../state/snapshots/store.ts";
import type { ApplyOptions, ApplyResult, Change } from "../state/workspace/index.ts";
import { startLocal } from "./local.ts";
import type { Direct } from "./programs/direct.ts";
import { collect } from "./programs/exec.ts";
import type { Files } from "./programs/files.ts";
import { filterTerminal } from "./programs/terminal-filter.ts";
import { discard, type Gate, type RemotePolicy, type Server, type Side } from "./side.ts";
import type { ExecOptions, ExecResult, Receipt, SandboxOptions, SnapshotOptions, SpawnOptions } from "./types.ts";

/** Starts from a policy that a live run has had checked. The package does not export it, so nothing else can. */
export const START = Symbol("start");
/** What a gate outside the gateway needs of a run. The package does not export it either. */
export const GATE = Symbol("gate");
export { FOR_ONE_FORK } from "./local.ts";

/** Whose snapshots: this user's or, with `tenant`, that tenant's; with `server`, those of the key's tenant there. */
type Shelf = { tenant?: string; server?: Server };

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
  readonly #side: Side;

  private constructor(side: Side) {
    this.#side = side;
    this.id = side.id;
    this.isolation = side.isolation;
    this.emulated = side.emulated;
    this.capabilities = side.capabilities;
    this.workspace = side.workspace;
    this.ports = side.ports;
    this.files = side.files;
    this.ended = side.ended;
  }

  /** @internal */
  get direct(): Direct {
    return this[GATE].direct;
  }

  /** @internal */
  get [GATE](): Gate {
    if (this.#side.gate) return this.#side.gate;
    throw new CofferdamError("run", `run ${this.id} is supervised by a server, not by this process`);
  }

  /**
   * Starts a sandbox under a policy, which has the shape of the policy file. With `server`, it runs there, within the
   * ceiling of the key's tenant, on a copy of the workspace that is sent without its secrets.
   *
   * @throws CofferdamError if any part of the policy cannot be enforced. Nothing has run by then.
   */
  static async create(
    policy: PolicyInput | Policy | RemotePolicy = {},
    options: SandboxOptions = {},
  ): Promise<Sandbox> {
    // Even an undefined one: a caller that meant a server must not find the code running on its own machine.
    if (!("server" in Object(policy))) return Sandbox[START](resolvePolicy(policy as PolicyInput), options);
    return new Sandbox(await (await import("../client/index.ts")).startRemote(policy as RemotePolicy, options));
  }

  /** @internal */
  static async [START](resolved: Policy, options: SandboxOptions): Promise<Sandbox> {
    if ("server" in options) {
      throw new CofferdamError("policy", "server is no option", {
        fix: "Write: Sandbox.create({ server, ...policy })",
      });
    }
    return new Sandbox(await startLocal(resolved, options));
  }

  /** @internal */
  static around(side: Side): Sandbox {
    return new Sandbox(side);
  }

  /** The snapshots that have not expired, oldest first. */
  static async snapshots({ tenant, server }: Shelf = {}): Promise<Snapshot[]> {
    if (server !== undefined) return (await import("../client/index.ts")).listSnapshots(server);
    return (await import("../state/snapshots/store.ts")).listSnapshots(tenant);
  }

  /** Sandboxes that were started from it go on. Another tenant's snapshot is not found. */
  static async removeSnapshot(snapshot: string | { id: string }, { tenant, server }: Shelf = {}): Promise<void> {
    const id = typeof snapshot === "object" ? snapshot.id : snapshot;
    if (server !== undefined) await (await import("../client/index.ts")).removeSnapshot(server, id);
    else await (await import("../state/snapshots/store.ts")).removeSnapshot(id, tenant);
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
    const child = this.#side.spawn(command, options);
    return options.terminal ? { ...child, stdout: child.stdout.pipe(filterTerminal()) } : child;
  }

  /** Adds an egress rule, written as for `--allow`, for the rest of the run. It is logged. */
  allow(rule: string): Promise<void> {
    return this.#side.allow(rule);
  }

  /**
   * Decides on a tool of your own under the policy, logs that, and waits for a person where the policy asks.
   *
   * @example
   * const { allowed, reason, seq } = await box.authorize({ tool: "shell", input: { line } });
   * return allowed ? box.exec(["sh", "-c", line], { parent: seq }) : reason;
   */
  authorize(call: ToolCall): Promise<Verdict> {
    return this.#side.authorize(call);
  }

  /**
   * Logs a link of the chain that needs no decision, and gives its `seq` for use as a `parent`.
   *
   * @example
   * const parent = await box.step({ tool: "run_tests", trigger: { source: "issue 12", text } });
   */
  step(step: Step): Promise<number> {
    return this.#side.step(step);
  }

  /** The actions that are held for a person, oldest first. */
  approvals(): Approval[] {
    return this.#side.approvals();
  }

  /** Lets a held action happen: once, unless `uses` or `for` widens that. It rejects if it is no longer held. */
  approve(id: string, options: ApproveOptions = {}): Promise<void> {
    return this.#side.answer(id, { ...options, approved: true });
  }

  deny(id: string, options: DenyOptions = {}): Promise<void> {
    return this.#side.answer(id, { ...options, approved: false });
  }

  get paused(): boolean {
    return this.#side.paused;
  }

  /** Stops every process where it is. New programs are refused until `resume`, and the timeout keeps running. */
  pause(): Promise<void> {
    return this.#side.setPaused(true);
  }

  resume(): Promise<void> {
    return this.#side.setPaused(false);
  }

  /**
   * Saves its files and, where `capabilities.snapshots` is `memory`, its running processes. The sandbox goes on.
   *
   * @example
   * const snapshot = await box.snapshot({ expires: "2h" });
   * await using copy = await Sandbox.create(policy, { from: snapshot });
   */
  snapshot(options: SnapshotOptions = {}): Promise<Snapshot> {
    return this.#side.snapshot(options);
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
    const forks = (await this.#side.fork(count ?? 1, filesOnly)).map((side) => new Sandbox(side));
    return count === undefined ? (forks[0] as Sandbox) : forks;
  }

  /** What the sandbox changed in the workspace and nobody has applied. Like `diff` and `apply`, it works after `close`. */
  changes(): Promise<Change[]> {
    return this.#side.work.changes();
  }

  /** A patch for `git apply`, of all changes or those at `paths`. */
  diff(paths: string[] = []): Promise<string> {
    return this.#side.work.diff(paths);
  }

  /**
   * Writes all changes, or those at `paths`, to the host's workspace: wholly or not at all.
   *
   * @throws CofferdamError with the code `conflict` if the host's own edits cannot be merged.
   */
  apply(paths: string[] = [], options: ApplyOptions = {}): Promise<ApplyResult> {
    return this.#side.work.apply(paths, options);
  }

  /** Closes the sandbox, and deletes its unapplied work. */
  discard(): Promise<void> {
    return discard(this.#side);
  }

  /** The run's log so far. */
  events(): RunEvent[] {
    return this.#side.events();
  }

  /** Ends every program inside, and the run's credentials. Unapplied work is kept. Calling it again is harmless. */
  close(): Promise<Receipt> {
    return this.#side.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}
