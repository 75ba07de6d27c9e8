/** The supervisor's side of the tripwires and the kill switch. Nothing leaves a run without passing here. */
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { HOOK_HOST } from "../../authorization/hook/payload.ts";
import { throwIfRefused } from "../../egress/refusal.ts";
import { CofferdamError } from "../../errors.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { EventLog } from "../../evidence/log.ts";
import type { Decoy } from "../../evidence/tripwires/decoys.ts";
import { type Alert, Tripwires } from "../../evidence/tripwires/index.ts";
import type { Refusal, WatchPort } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { attemptAll } from "../runs/reclaim.ts";
import { layDecoys, type Site } from "./decoys.ts";
import { cutEvent, describeOrder, type KillOrder, orderPath, readOrder } from "./kill-order.ts";
import { describeProcesses, ProcessTable } from "./processes.ts";

/** A stream looks for the order at most so often. After a stop, that much time has always passed. */
const FRESH_MS = 1;
/** For a run that sends nothing, if whoever gave the order did not live to tell us. */
const POLL_MS = 500;
/** Beyond the keeper's own longest wait. */
const FREEZE_MS = 3000;
const MOST_ALERTS = 100;
/** Sixteen generations of snapshots. */
const MOST_REMEMBERED = 64;

/** What the kill switch acts on. Each does nothing to a layer that is not there yet. */
export interface Levers {
  /** Every connection and every held action, before it returns. */
  cut(): void;
  freeze(): Promise<void> | undefined;
  revoke(): Promise<void> | undefined;
}

interface Outcome {
  ending: "killed" | "contained";
  detail: string;
}

export interface ContainmentOptions {
  id: string;
  policy: Policy;
  log: EventLog;
  levers(): Levers;
  pause(): Promise<void>;
  end(outcome: Outcome): unknown;
  onAlert?(alert: Alert): void;
}

export class Containment {
  readonly alerts: Alert[] = [];
  /** What a snapshot has to carry, since a restored process may remember them. */
  decoys: Decoy[] = [];
  /** Settles when a run that is killed has been cut off and frozen, and its credentials are revoked. */
  done: Promise<void> | undefined;
  readonly #options: ContainmentOptions;
  readonly #tripwires: Tripwires;
  readonly #order: string;
  readonly #poll: NodeJS.Timeout;
  #outcome: Outcome | undefined;
  #frozen = false;
  #closed = false;
  #looked = 0;
  #cause: number | undefined;

  constructor(options: ContainmentOptions) {
    const { id, policy, log } = options;
    this.#options = options;
    this.#order = orderPath(id);
    // The gateway answers an agent CLI's hook itself, so a tool call that is shown to it has not left.
    const modelHosts = [...policy.tripwires.modelHosts, ...(policy.approvals.hook ? [HOOK_HOST] : [])];
    this.#tripwires = new Tripwires({ ...policy.tripwires, modelHosts }, log.record, (alert) =>
      this.#onAlert({ run: id, ...alert }),
    );
    log.listen(this.#tripwires);
    this.#poll = setInterval(() => this.outcome(), POLL_MS).unref();
  }

  /** Changes the view. `earlier` are the decoys of the snapshot that the run starts from. */
  layDecoys(site: Site): void {
    if (!this.#options.policy.tripwires.decoys) return;
    const laid = layDecoys(site);
    this.decoys = [...laid, ...site.earlier].slice(0, MOST_REMEMBERED);
    this.#tripwires.arm(laid, this.decoys.slice(laid.length), site.view.home.path);
  }

  /** How the run ends, if the switch has been pulled by now. */
  outcome(): Outcome | undefined {
    if (!this.#outcome && existsSync(this.#order)) void this.kill();
    return this.#outcome;
  }

  readonly requireAlive = (): void => {
    const outcome = this.outcome();
    if (outcome) throw new CofferdamError("run", `run ${this.#options.id} has ended: ${outcome.detail}`);
  };

  /** Whatever is allowed is logged before it happens, so this is the gate for all of it, a held action included. */
  readonly record: Recorder = (event) => {
    const { record } = this.#options.log;
    // A failure and a system call are over by the time that they are logged.
    if (event.decision !== "allow" || event.failed || event.type === "syscall") return record(event);
    // A person's answer counts during a freeze too. What it lets go on is logged next.
    if (event.type === "approval" && !this.outcome()) return record(event);
    const before = this.#refusal();
    if (before && event.type === "egress") throwIfRefused(before);
    const seq = before ? 0 : record(event);
    // A rule may have been set off by this very event.
    const refusal = this.#refusal();
    if (refusal) throw new CofferdamError("egress", refusal.refused, refusal);
    return seq;
  };

  readonly watch: WatchPort = {
    name: (name) => this.#tripwires.watch?.name(name) ?? this.#refusal(),
    request: (request, parent) => this.#tripwires.watch?.request(request, parent) ?? this.#refusal(),
    stream: (...stream) => {
      const look = this.#tripwires.watch?.stream(...stream);
      return (piece) => look?.(piece) ?? this.#refusal();
    },
  };

  /** Carries out the order in the run's directory. */
  async kill(): Promise<void> {
    const order = readOrder(this.#options.id);
    this.#engage({ ending: "killed", detail: describeOrder(order) }, order, 1);
    await this.done;
  }

  /** Lets a frozen run's traffic pass again. */
  thaw(): void {
    if (this.#frozen) this.#tripwires.reset();
    this.#frozen = false;
  }

  /** Call once nothing runs any more. Gives the cause of the run's end. */
  close(): number {
    clearInterval(this.#poll);
    this.#closed = true;
    if (this.#cause) this.#options.log.note({ type: "kill", parent: this.#cause, action: "destroy" });
    return this.#cause ?? 1;
  }

  #refusal(): Refusal | undefined {
    const now = performance.now();
    if (now - this.#looked > FRESH_MS) {
      this.#looked = now;
      this.outcome();
    }
    if (this.#outcome) return { refused: "the run has been cut off" };
    if (!this.#frozen) return undefined;
    return { refused: "a tripwire has frozen the run", fix: `Let it go on: cofferdam resume ${this.#options.id}` };
  }

  #onAlert(alert: Alert): void {
    const { onAlert, pause } = this.#options;
    const { action, reason, seq } = alert;
    if (this.alerts.length < MOST_ALERTS || action === "kill") this.alerts.push(alert);
    // A caller's fault must not stop the containment, nor pass for ours.
    if (onAlert) queueMicrotask(() => onAlert(alert));
    if (action === "alert" || this.#outcome) return;
    const contain = () => this.#engage({ ending: "contained", detail: reason }, { by: "a tripwire", reason }, seq);
    this.#frozen = true;
    if (action === "kill") contain();
    // A run that cannot be frozen, as one that is starting or ending, does not get to go on either.
    else pause().catch(contain);
  }

  #engage(outcome: Outcome, order: KillOrder, parent: number): void {
    if (this.#outcome || this.#closed) return;
    const { log, levers, end } = this.#options;
    this.#outcome = outcome;
    levers().cut();
    this.#cause = log.seq + 1;
    log.note(cutEvent(order, parent));
    this.done = this.#carryOut(this.#cause);
    end(outcome);
  }

  async #carryOut(parent: number): Promise<void> {
    const { id, log, levers } = this.#options;
    // A pod that has gone cannot be frozen, and its credentials must still be revoked.
    await Promise.race([attemptAll([() => levers().freeze()]), sleep(FREEZE_MS, undefined, { ref: false })]);
    const revoking = attemptAll([() => levers().revoke()]);
    log.note({
      type: "kill",
      parent,
      action: "freeze",
      ...describeProcesses(new ProcessTable().inside(id, process.pid)),
    });
    const [reason] = await revoking;
    log.note({ type: "kill", parent, action: reason ? "revoke-failed" : "revoke", reason });
  }
}
