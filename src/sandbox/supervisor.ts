/** One run's life: its claim and log, its limits, why it ends, and its receipt. */
import { serveApprovals } from "../authorization/approvals/requests.ts";
import { type ToolCall, toolQuestion } from "../authorization/tool-call.ts";
import { CofferdamError, messageOf, nameFullDisk } from "../errors.ts";
import { causeOf, checkTraceparent, type Step, stepEvent } from "../evidence/cause.ts";
import type { EventInput } from "../evidence/events.ts";
import { expireAfter } from "../evidence/expiry.ts";
import { LOG_VERSION } from "../evidence/head.ts";
import type { EventLog } from "../evidence/log.ts";
import { Tally } from "../evidence/tally.ts";
import { type Backend, backendFor, type Limit } from "../isolation/index.ts";
import { stateDirectory } from "../paths.ts";
import type { Verdict } from "../policy/actions.ts";
import { checkLiveRule } from "../policy/combine.ts";
import { requireApart } from "../policy/domains.ts";
import { type EgressRule, formatRule, parseRule } from "../policy/egress/index.ts";
import { grantedBy } from "../policy/granted.ts";
import type { Policy } from "../policy/types.ts";
import { formatDuration, formatSize } from "../policy/units.ts";
import { SandboxCgroups } from "../state/limits/cgroups.ts";
import type { Snapshot } from "../state/snapshots/store.ts";
import { Containment } from "./containment/containment.ts";
import { listenForControl } from "./control/control.ts";
import { TIMED_OUT } from "./programs/exec.ts";
import { abridge, Programs } from "./programs/programs.ts";
import { attemptAll, settleClaim } from "./runs/reclaim.ts";
import {
  type Claim,
  createRun,
  findRun,
  type LiveRecord,
  markLast,
  newRunId,
  type RunInfo,
  runDirectory,
  unappliedWork,
  updateClaim,
} from "./runs/runs.ts";
import type { Ending, Receipt, SandboxOptions, SnapshotOptions } from "./types.ts";
import type { LiveExport } from "./wiring/export.ts";
import type { RemoteBackend } from "./wiring/kubernetes.ts";
import { type Assembly, Layers } from "./wiring/layers.ts";
import type { PublishedPort } from "./wiring/publish.ts";
import type { Restoration } from "./wiring/restore.ts";

const HOUR = 3_600_000;
/** One that nobody takes from its pool is closed after this long. */
const SHELF_LIFE = HOUR;
const KILLED = 137;
const exitCodeFor = (ending: Ending) => (ending === "timeout" ? TIMED_OUT : ending === "failed" ? 125 : KILLED);

export class Supervisor {
  readonly id = newRunId();
  readonly backend: Backend | RemoteBackend;
  readonly log: EventLog;
  readonly ports: PublishedPort[] = [];
  /** Settles once the run has ended and has been cleaned up. It never rejects. */
  readonly ended: Promise<Receipt>;
  readonly #policy: Policy;
  readonly #command: string[] | undefined;
  readonly #onTripwire: SandboxOptions["onTripwire"];
  readonly #onApproval: SandboxOptions["onApproval"];
  readonly #trigger: SandboxOptions["trigger"];
  readonly #aside: boolean | undefined;
  readonly #ahead: boolean | undefined;
  readonly #limits: Policy["limits"] & { timeout: number };
  readonly #began = performance.now();
  readonly #tally = new Tally();
  readonly #claim: Claim;
  readonly #record: LiveRecord;
  readonly #layers: Layers;
  readonly #added: EgressRule[] = [];
  readonly #containment: Containment;
  #running: (Assembly & { programs: Programs }) | undefined;
  #outcome: { ending: Ending; detail?: string } | undefined;
  #starting: Promise<unknown> = Promise.resolve();
  #turn: Promise<unknown> = Promise.resolve();
  #export: LiveExport | undefined;
  #timer: NodeJS.Timeout | undefined;
  #stopListening = () => {};
  #windUp = () => {};

  /** `warnings` go into the receipt. */
  constructor(
    policy: Policy,
    options: SandboxOptions,
    warnings: string[],
    restoration?: Restoration,
    remote?: RemoteBackend,
  ) {
    const { id } = this;
    const { isolation, profile, tenant, agent, task } = policy;
    this.#policy = policy;
    this.#command = options.command;
    this.#trigger = options.trigger;
    this.#aside = options.aside;
    this.#ahead = options.ahead;
    const traceparent = checkTraceparent(options.traceparent);
    this.#onApproval = options.onApproval;
    this.#onTripwire = options.onTripwire;
    this.#limits = { ...policy.limits, timeout: policy.limits.timeout ?? (options.interactive ? Infinity : HOUR) };
    this.backend = remote ?? backendFor(policy);
    const from = options.continue === undefined ? undefined : unappliedWork(options.continue);
    const cgroups = new SandboxCgroups(id, policy.limits);
    // A server's client reads the log, and is not told where the server keeps its files.
    const workspace = { ...policy.workspace, path: options.inside ?? policy.workspace.path };
    const who = { isolation, tenant, agent, task, workspace: workspace.path };
    const hosted = options.inside === undefined ? undefined : true;
    const run = { id, pid: process.pid, started: new Date().toISOString(), ...who, hosted };
    this.#record = { version: 1, run, cgroups: cgroups.directories };
    const { claim, log } = createRun(this.#record, {
      event: (event) => this.#tally.add(event),
      failure: (error) => this.end("failed", error.message),
    });
    this.#claim = claim;
    this.log = log;
    this.#containment = new Containment({
      ...{ id, policy, log: this.log, onAlert: options.onTripwire },
      levers: () => this.#layers.levers,
      pause: () => this.#starting.then(() => this.setPaused(true)),
      end: ({ ending, detail }) => this.end(ending, detail),
    });
    const timeout = this.#limits.timeout + (options.ahead ? SHELF_LIFE : 0);
    this.#layers = new Layers({
      ...{
        id,
        policy: { ...policy, limits: { ...this.#limits, timeout } },
        backend: this.backend,
        cgroups,
        command: options.command,
        inside: options.inside,
        client: options.client,
        from,
        continues: options.continue === undefined ? undefined : findRun(options.continue).id,
        restoration,
      },
      containment: this.#containment,
      record: this.#containment.record,
      log: this.log,
      note: this.log.note,
      progress: options.onProgress,
      beforeCleanUp: (scratch) => this.#turn.then(() => options.beforeCleanUp?.(scratch)),
      revoked: () => this.end("revoked", `the agent ${agent} was revoked`),
      limit: (limit, origin?: object) => this.#onLimit(limit, origin),
      violation: (reason) => this.end("failed", `the guest broke its protocol: ${reason}`),
    });
    this.ended = new Promise<void>((resolve) => {
      this.#windUp = resolve;
    }).then(() => this.#cleanUp(warnings));
    const granted = {
      allow: policy.egress.allow.map(formatRule),
      ask: policy.egress.ask.map(formatRule),
      credentials: Object.keys(policy.credentials),
      grants: grantedBy({ ...policy, workspace, limits: this.#limits }),
      uid: process.geteuid?.(),
    };
    const origin = { profile, policy: policy.source, continues: options.continue, from: restoration?.id };
    this.log.record({ type: "run.start", version: LOG_VERSION, ...who, ...origin, ...granted, traceparent });
  }

  /** Rejects, having cleaned up, unless every layer is in place. */
  async start(): Promise<Assembly & { programs: Programs }> {
    const starting = this.#start();
    this.#starting = starting.catch(() => {});
    try {
      await starting;
      return this.#live();
    } catch (error) {
      const { ending, detail } = await this.end("failed", messageOf(error));
      if (ending !== "memory" && ending !== "disk") throw nameFullDisk(error, stateDirectory());
      throw new CofferdamError("isolation", `the sandbox could not start: ${detail}`, { fix: `Raise --${ending}.` });
    }
  }

  async #start(): Promise<void> {
    this.#stopListening = await listenForControl(runDirectory(this.id), {
      open: (...request) => this.#live().programs.open(...request),
      allow: (rule) => this.allow(rule),
      approvals: (request) => serveApprovals(this.#live().authorization.approvals, request),
      pause: () => this.setPaused(true),
      resume: () => this.setPaused(false),
      snapshot: (options) => this.snapshot(options),
      policyForFork: () => this.forFork().policy,
      // A start can take minutes to unwind.
      kill: () => this.#containment.kill().then(() => this.#running && this.ended),
    });
    const { retain, otlp, webhook } = this.#policy.log;
    expireAfter(this.id, retain);
    if (otlp || webhook) this.#export = new (await import("./wiring/export.ts")).LiveExport(this.id);
    await this.#export?.start(this.#policy.log);
    for (const port of this.#policy.publish) {
      const { publish } = await import("./wiring/publish.ts");
      const connect = () => this.#live().programs.helper(["connect", `${port.sandbox}`]);
      this.ports.push(await publish(port, connect, this.log.note));
    }
    const assembly = await this.#layers.assemble(this.#export?.secrets);
    const { machine, hidden, image } = assembly;
    machine.stopped.then((errors) => {
      this.end("failed", `the sandbox stopped by itself: ${errors.slice(0, 500) || "its first process was killed"}`);
    });
    const limits = this.#limits;
    const published = this.ports.map(({ host, sandbox }) => ({ host, sandbox }));
    const enforced = { limits, enforcers: machine.enforcers, hidden: abridge(hidden), published };
    const emulated = machine.emulated || undefined;
    this.log.record({ type: "policy", action: "enforce", ...enforced, emulated, image });
    if (machine.checks) this.log.record({ type: "policy", action: "verify", checks: machine.checks });
    if (emulated) this.#describe({ emulated });
    if (this.#onApproval) assembly.authorization.approvals.listen("callback", this.#onApproval);
    // Only now can it be checked for the run's credentials.
    const trigger = this.#trigger;
    if (trigger) this.log.root = this.log.record(stepEvent({ trigger }, this.log, assembly.refuseSecrets));
    if (this.#ahead) this.#timer = setTimeout(() => this.end("closed"), SHELF_LIFE);
    else this.#startClock();
    this.#running = { ...assembly, programs: new Programs(assembly, this.log, () => this.#requireAwake()) };
  }

  #startClock(): void {
    const { timeout } = this.#limits;
    if (timeout !== Infinity) this.#timer = setTimeout(() => this.#onLimit("timeout"), timeout);
    if (!this.#aside) markLast(this.id);
  }

  /** For one that was started ahead, as it is taken. False if a new one would be refused, or this one has ended. */
  begin(): boolean {
    if (this.isOver || this.paused || this.#layers.isRevoked()) return false;
    const { timeout } = this.#limits;
    this.log.record({ type: "policy", action: "timeout", parent: 1, limits: { timeout } });
    if (timeout !== Infinity) this.#live().machine.limitTime?.(timeout);
    clearTimeout(this.#timer);
    this.#startClock();
    return true;
  }

  #describe(change: Partial<RunInfo>): void {
    updateClaim(this.#claim, { ...this.#record, run: { ...this.#record.run, ...change } });
    Object.assign(this.#record.run, change);
  }

  #live(): Assembly & { programs: Programs } {
    this.#containment.requireAlive();
    if (this.#outcome)
      throw new CofferdamError("run", `run ${this.id} has ended: ${this.#outcome.detail ?? "it was closed"}`);
    if (this.#running) return this.#running;
    throw new CofferdamError("run", `run ${this.id} is still starting`, { fix: "Try again in a moment." });
  }

  /** True from the moment that it is told to end, long before `ended` settles. */
  get isOver(): boolean {
    return (this.#containment.outcome() ?? this.#outcome) !== undefined;
  }

  get paused(): boolean {
    return !this.#outcome && this.#record.run.paused === true;
  }

  #requireAwake(): void {
    this.#live();
    if (!this.paused) return;
    throw new CofferdamError("run", `run ${this.id} is paused`, { fix: `Let it go on: cofferdam resume ${this.id}` });
  }

  /** Pausing, resuming and saving each wait for the one before. */
  #inTurn<T>(action: (assembly: Assembly) => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => action(this.#live()));
    this.#turn = result.catch(() => {});
    return result;
  }

  setPaused(paused: boolean): Promise<void> {
    return this.#inTurn(async ({ machine }) => {
      if (!paused) this.#containment.thaw();
      if (paused === this.paused) return;
      this.log.record({ type: paused ? "pause" : "resume", parent: 1 });
      this.#describe({ paused: paused || undefined });
      await (paused ? machine.pause() : machine.resume());
    });
  }

  snapshot(options: SnapshotOptions): Promise<Snapshot> {
    return this.#inTurn(async (assembly) => {
      if (this.backend.capabilities.snapshots === "none") {
        const fix = "To take its work further, end it and use --continue.";
        throw new CofferdamError("snapshot", "a sandbox on Kubernetes cannot be saved or forked", { fix });
      }
      const { takeSnapshot } = await import("./wiring/snapshot.ts");
      const subject = {
        ...assembly,
        id: this.id,
        policy: this.#policy,
        paused: this.paused,
        decoys: this.#containment.decoys,
      };
      const snapshot = await takeSnapshot({ ...subject, requireLive: () => this.#live() }, options);
      const { id: target, memory, expires } = snapshot;
      this.log.note({ type: "snapshot", parent: 1, target, memory, expires });
      return snapshot;
    });
  }

  /** What a fork starts with: the same image, though its tag may have moved, and host ports of its own. */
  forFork(): { policy: Policy; command?: string[] } & Pick<SandboxOptions, "onApproval" | "onTripwire"> {
    const publish = this.#policy.publish.map((port) => ({ ...port, host: 0 }));
    return {
      policy: { ...this.#policy, image: this.#live().image, publish },
      command: this.#command,
      onApproval: this.#onApproval,
      onTripwire: this.#onTripwire,
    };
  }

  /** In place of the policy's, and counted from now. */
  setTimeout(timeout: number): void {
    this.#live();
    this.log.record({ type: "policy", action: "timeout", parent: 1, limits: { timeout } });
    this.#limits.timeout = timeout;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#onLimit("timeout"), timeout);
  }

  #onLimit(limit: Limit, origin?: object): void {
    if (this.#outcome?.ending === limit) return;
    const format = { memory: formatSize, disk: formatSize, pids: String, timeout: formatDuration }[limit];
    const reason = `it reached its limit of ${format(this.#limits[limit])} (--${limit})`;
    this.log.note({ type: "limit", decision: "deny", target: limit, reason, ...origin });
    if (limit === "pids") return;
    // A limit that was passed in the run's last moments is reported only as it stops.
    if (this.#outcome?.ending === "closed" || this.#outcome?.ending === "failed") this.#outcome = undefined;
    this.end(limit, reason);
  }

  /** In turn, since two rules that each pass could join two domains together. */
  allow(text: string): Promise<void> {
    return this.#inTurn(async ({ gateway, machine }) => {
      const rule = parseRule(text);
      checkLiveRule(this.#policy, rule);
      requireApart(this.#policy, { rules: [...this.#added, rule], registries: gateway.registries });
      await machine.admit?.(rule);
      await gateway.allow(text);
      this.#added.push(rule);
      this.log.record({ type: "policy", action: "allow", target: formatRule(rule), parent: 1 });
    });
  }

  async authorize(call: ToolCall): Promise<Verdict> {
    this.#requireAwake();
    const { authorization, refuseSecrets } = this.#live();
    const question = toolQuestion(call);
    const { parent, ...event } = causeOf(call, this.log, refuseSecrets);
    return authorization.authorize({ ...question, parent, event });
  }

  step(step: Step): number {
    return this.log.record(stepEvent(step, this.log, this.#live().refuseSecrets));
  }

  /** The first reason counts. */
  end(ending: Ending, detail?: string): Promise<Receipt> {
    this.#outcome ??= { ending, detail };
    // At once, so that no answer gets in between the kill and the clean-up.
    this.#running?.authorization.approvals.close();
    this.#windUp();
    return this.ended;
  }

  async #cleanUp(warnings: string[]): Promise<Receipt> {
    await Promise.all([this.#starting, this.#containment.done]);
    clearTimeout(this.#timer);
    const { machine, workspace, programs, boundary, hidden = [] } = this.#running ?? {};
    const outcome = () => this.#containment.outcome() ?? this.#outcome ?? { ending: "closed" as const };
    const { changes, problem, problems } = await this.#layers.dismantle(() => {
      machine?.channel.end(exitCodeFor(outcome().ending));
      for (const port of this.ports) port.close();
    });
    const { ending, detail } = outcome();
    const exitCode = ending === "closed" ? programs?.firstExitCode : exitCodeFor(ending);
    const parent = this.#containment.close();
    const last: EventInput = { type: "run.end", parent, ending, reason: detail, exitCode, changes: changes.length };
    problems.push(...(await attemptAll([() => this.log.close(last), this.#stopListening])));
    problems.push(...(await attemptAll([() => settleClaim(this.#claim, problems.length === 0)])));
    problems.push(...((await this.#export?.finish(this.log.seq)) ?? []));
    if (problem) problems.push(`its changes are kept, but cannot be listed: ${problem}`);
    const { reached, refused, unreachable } = this.#tally;
    return {
      ...{ id: this.id, isolation: this.backend.tier, emulated: this.#record.run.emulated, ending, detail, exitCode },
      duration: Math.round(performance.now() - this.#began),
      limits: machine?.enforcers ?? {},
      alerts: this.#containment.alerts,
      ...{ reached, refused, unreachable, hidden, changes },
      unrecorded: [...(boundary?.unrecorded ?? [])],
      witness: this.backend.capabilities.witness,
      warnings: [...warnings, ...(workspace?.notes ?? []), ...problems],
    };
  }
}
