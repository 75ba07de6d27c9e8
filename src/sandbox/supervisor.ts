/** One run from start to end: the only place where the layers are wired together. */
import { mkdirSync } from "node:fs";
import { Broker } from "../credentials/index.ts";
import { Gateway } from "../egress/index.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import type { EventInput } from "../evidence/events.ts";
import { LOG_VERSION } from "../evidence/head.ts";
import { EventLog } from "../evidence/log.ts";
import { Tally } from "../evidence/tally.ts";
import { type Backend, backendFor, type Machine } from "../isolation/index.ts";
import { checkLiveRule } from "../policy/combine.ts";
import { formatRule, parseRule } from "../policy/egress/index.ts";
import type { Policy } from "../policy/types.ts";
import { formatDuration, formatSize } from "../policy/units.ts";
import { removeCgroups, SandboxCgroups } from "../state/limits/cgroups.ts";
import { removeTree } from "../state/workspace/helper.ts";
import { Workspace } from "../state/workspace/index.ts";
import { printable } from "../text.ts";
import { listenForControl } from "./control.ts";
import { TIMED_OUT } from "./exec.ts";
import { Network } from "./network.ts";
import { abridge, Programs } from "./programs.ts";
import { type PublishedPort, publish } from "./publish.ts";
import { attemptAll, settleClaim } from "./reclaim.ts";
import {
  type Claim,
  createRun,
  markLast,
  newRunId,
  runDirectory,
  scratchOf,
  unappliedWork,
  workspaceOf,
} from "./runs.ts";
import type { Ending, Receipt, SandboxOptions } from "./types.ts";
import { composeView } from "./view.ts";

const HOUR = 3_600_000;
const KILLED = 137;
const EXIT_CODES: Record<Ending, number> = {
  closed: KILLED,
  killed: KILLED,
  revoked: KILLED,
  memory: KILLED,
  disk: KILLED,
  timeout: TIMED_OUT,
  failed: 125,
};

export class Supervisor {
  readonly id = newRunId();
  readonly policy: Policy;
  readonly backend: Backend;
  readonly log: EventLog;
  readonly ports: PublishedPort[] = [];
  /** Settles once the run has ended and has been cleaned up. It never rejects. */
  readonly ended: Promise<Receipt>;
  readonly #options: SandboxOptions;
  readonly #from: string | undefined;
  readonly #directory = runDirectory(this.id);
  readonly #began = performance.now();
  readonly #tally = new Tally();
  readonly #cgroups: SandboxCgroups;
  readonly #claim: Claim;
  /** What exists so far. A start that fails halfway is wound up like any other run. */
  readonly #parts: {
    broker?: Broker;
    gateway?: Gateway;
    network?: Network;
    workspace?: Workspace;
    machine?: Machine;
    programs?: Programs;
    timer?: NodeJS.Timeout;
    stopListening?(): void;
  } = {};
  readonly #facts: Pick<Receipt, "limits" | "hidden" | "warnings"> = { limits: {}, hidden: [], warnings: [] };
  #outcome: { ending: Ending; detail?: string } | undefined;
  #windUp = () => {};
  #starting: Promise<unknown> = Promise.resolve();

  constructor(policy: Policy, options: SandboxOptions, warnings: string[]) {
    this.policy = policy;
    this.backend = backendFor(policy.isolation);
    if (policy.image) {
      throw new CofferdamError("isolation", "this release cannot run an image", {
        fix: "Leave it out, to use the host's programs.",
      });
    }
    this.#options = options;
    this.#from = options.continue === undefined ? undefined : unappliedWork(options.continue);
    this.#facts.warnings.push(...warnings);
    this.#cgroups = new SandboxCgroups(this.id, policy.limits);
    const { isolation, tenant, agent, task } = policy;
    const who = {
      isolation,
      tenant,
      agent,
      task,
      workspace: policy.workspace.path,
      command: options.command && abridge(options.command),
    };
    const run = { id: this.id, pid: process.pid, started: new Date().toISOString(), ...who };
    this.#claim = createRun({ version: 1, run, cgroups: this.#cgroups.directories });
    this.log = new EventLog(this.id, {
      event: (event) => this.#tally.add(event),
      failure: (error) => this.end("failed", error.message),
    });
    this.ended = new Promise<void>((resolve) => {
      this.#windUp = resolve;
    }).then(() => this.#cleanUp());
    const allow = policy.egress.allow.map(formatRule);
    const granted = {
      profile: policy.profile,
      policy: policy.source,
      allow,
      credentials: Object.keys(policy.credentials),
    };
    this.log.record({ type: "run.start", version: LOG_VERSION, ...who, ...granted, continues: options.continue });
  }

  /** Rejects, having cleaned up, unless every layer is in place. */
  async start(): Promise<{ programs: Programs; workspace: Workspace }> {
    const starting = this.#assemble();
    this.#starting = starting.catch(() => {});
    try {
      const parts = await starting;
      this.#requireLive();
      return parts;
    } catch (error) {
      const { ending, detail } = await this.end("failed", messageOf(error));
      if (ending !== "memory" && ending !== "disk") throw error;
      throw new CofferdamError("isolation", `the sandbox could not start: ${detail}`, { fix: `Raise --${ending}.` });
    }
  }

  async #assemble() {
    const { id, policy } = this;
    const { tenant, agent, task } = policy;
    const parts = this.#parts;
    const { record } = this.log;
    parts.stopListening = await listenForControl(this.#directory, {
      open: (...request) => this.#programs().open(...request),
      allow: (rule) => this.allow(rule),
      kill: () => this.end("killed", "it was killed"),
    });
    const broker = await Broker.create({
      policy: policy.credentials,
      identity: { run: id, tenant, agent, task },
      runDirectory: this.#directory,
      record,
      onRevoked: () => this.end("revoked", `the agent ${agent} was revoked`),
    });
    parts.broker = broker;
    const gateway = await Gateway.create({ policy: policy.egress, runId: id, record, credentials: broker });
    parts.gateway = gateway;
    parts.network = new Network(gateway, (event) => this.#note(event));
    const secrets = [...broker.hostPaths, ...gateway.hostPaths];
    const workspace = await Workspace.create({
      ...policy.workspace,
      hide: secrets,
      protect: policy.source ? [policy.source] : [],
      directory: workspaceOf(this.#directory),
      from: this.#from,
      enclosingRepository: policy.workspace.path === process.cwd(),
    });
    parts.workspace = workspace;
    for (const port of policy.publish) {
      this.ports.push(await publish(port, () => this.#programs().helper(["connect", `${port.sandbox}`])));
    }
    const scratch = scratchOf(this.#directory);
    mkdirSync(scratch, 0o700);
    const setups = { gateway: gateway.setup, credentials: broker.setup };
    const { view, env, hidden } = await composeView({
      id,
      policy,
      workspace,
      scratch,
      secrets,
      ...setups,
      command: this.#options.command?.[0],
    });
    this.#requireLive();
    const machine = await this.backend.start({
      ...view,
      scratch,
      limits: policy.limits,
      cgroups: this.#cgroups,
      on: {
        ...parts.network,
        limit: (limit) => this.#onLimit(limit),
        violation: (reason) => this.end("failed", `the guest broke its protocol: ${reason}`),
      },
    });
    parts.machine = machine;
    machine.stopped.then((errors) =>
      this.end(
        "failed",
        `the sandbox stopped by itself: ${printable(errors.slice(0, 500)) || "its first process was killed"}`,
      ),
    );
    await workspace.watch();
    this.#declare(machine, hidden, workspace.notes);
    parts.programs = new Programs(machine.channel, this.log, { cwd: workspace.path, env }, () => this.#requireLive());
    return { programs: parts.programs, workspace };
  }

  /** Records what is in force, now that the system has taken it, and starts the clock. */
  #declare({ enforcers }: Machine, hidden: string[], notes: string[]): void {
    const { timeout = this.#options.interactive ? Infinity : HOUR, ...limits } = this.policy.limits;
    Object.assign(this.#facts, { limits: enforcers, hidden });
    this.#facts.warnings.push(...notes);
    const published = this.ports.map(({ host, sandbox }) => ({ host, sandbox }));
    this.log.record({
      type: "policy",
      action: "enforce",
      limits: { ...limits, timeout },
      enforcers,
      hidden: abridge(hidden),
      published,
    });
    if (timeout !== Infinity)
      this.#parts.timer = setTimeout(() => this.#onLimit("timeout", formatDuration(timeout)), timeout);
    markLast(this.id);
  }

  #onLimit(limit: "memory" | "disk" | "pids" | "timeout", amount?: string): void {
    const { limits } = this.policy;
    const value = limit === "memory" || limit === "disk" ? formatSize(limits[limit]) : (amount ?? limits.pids);
    const reason = `it reached its limit of ${value} (--${limit})`;
    this.#note({ type: "limit", decision: "deny", target: limit, reason });
    if (limit === "pids") return;
    // A limit that was passed in the run's last moments is reported only as it stops.
    if (this.#outcome?.ending === "closed" || this.#outcome?.ending === "failed") this.#outcome = undefined;
    this.end(limit, reason);
  }

  /** For what has happened already. A log that fails ends the run by itself. */
  #note(event: EventInput): void {
    try {
      this.log.record(event);
    } catch {}
  }

  #requireLive(): void {
    if (!this.#outcome) return;
    const { detail = "it was closed" } = this.#outcome;
    throw new CofferdamError("run", `run ${this.id} has ended: ${detail}`);
  }

  #programs(): Programs {
    if (this.#parts.programs) return this.#parts.programs;
    throw new CofferdamError("run", `run ${this.id} is still starting`, { fix: "Try again in a moment." });
  }

  async allow(text: string): Promise<void> {
    this.#programs();
    this.#requireLive();
    const rule = parseRule(text);
    checkLiveRule(this.policy, rule);
    await this.#parts.gateway?.allow(text);
    this.log.record({ type: "policy", action: "allow", target: formatRule(rule), parent: 1 });
  }

  /** The first reason counts. */
  end(ending: Ending, detail?: string): Promise<Receipt> {
    this.#outcome ??= { ending, detail };
    this.#windUp();
    return this.ended;
  }

  async #cleanUp(): Promise<Receipt> {
    await this.#starting;
    const { machine, network, broker, workspace, programs, timer, stopListening } = this.#parts;
    const outcome = () => this.#outcome ?? { ending: "closed" as const };
    let changes: Receipt["changes"] = [];
    clearTimeout(timer);
    machine?.stop();
    const problems = await attemptAll([
      () => broker?.close(),
      () => network?.close(),
      async () => {
        await machine?.stopped;
        machine?.channel.end(EXIT_CODES[outcome().ending]);
        for (const port of this.ports) port.close();
        await machine?.gone;
        const summary = await workspace?.finish();
        changes = summary?.changes ?? [];
        if (summary?.problem)
          this.#facts.warnings.push(`its changes are kept, but cannot be listed: ${summary.problem}`);
      },
      async () => {
        await machine?.stopped;
        await Promise.all([removeCgroups(this.#cgroups.directories), removeTree(scratchOf(this.#directory))]);
      },
    ]);
    const { ending, detail } = outcome();
    const exitCode = ending === "closed" ? programs?.firstExitCode : EXIT_CODES[ending];
    const last: EventInput = { type: "run.end", parent: 1, ending, reason: detail, exitCode, changes: changes.length };
    problems.push(...(await attemptAll([() => this.log.close(last), () => stopListening?.()])));
    problems.push(...(await attemptAll([() => settleClaim(this.#claim, problems.length === 0)])));
    return {
      id: this.id,
      isolation: this.backend.tier,
      ...outcome(),
      exitCode,
      duration: Math.round(performance.now() - this.#began),
      ...this.#facts,
      reached: this.#tally.reached,
      refused: this.#tally.refused,
      changes,
      warnings: [...this.#facts.warnings, ...problems],
    };
  }
}
