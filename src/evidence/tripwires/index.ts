/** One run's tripwires. They decide and log; what a freeze or a kill takes is the sandbox's to do. */
import type { Refusal, WatchPort } from "../../policy/ports.ts";
import type { TripwireResponse, TripwiresPolicy } from "../../policy/tripwires.ts";
import { formatDuration } from "../../policy/units.ts";
import type { EventInput, Recorder, RunEvent } from "../events.ts";
import type { Listener } from "../log.ts";
import type { Decoy } from "./decoys.ts";
import { RuleCounter } from "./rules.ts";
import { DecoyWatch, type Sighting } from "./watch.ts";

/** A tripwire that went off. */
export interface Alert {
  run: string;
  /** Of its `tripwire` event, whose `parent` is what set it off. */
  seq: number;
  wire: "read" | "quoted" | "sent" | "rule";
  /** The decoy's path, or the rule's name. */
  target: string;
  reason: string;
  action: TripwireResponse;
}

/** An agent sends its whole conversation with every request, and a flood sets a rule off again and again. */
const REPEAT_AFTER_MS = 60_000;
const MOST_REMEMBERED = 1000;

export class Tripwires implements Listener {
  /** Undefined until decoys are laid. */
  watch: WatchPort | undefined;
  readonly #policy: TripwiresPolicy;
  readonly #record: Recorder;
  readonly #raise: (alert: Omit<Alert, "run">) => void;
  readonly #counters: RuleCounter[];
  /** When each alert was last raised. */
  readonly #raised = new Map<string, number>();
  /** By type: refusals that were heard as they were folded, and whose sum is yet to be written. */
  readonly #folded = new Map<string, number>();
  /** Decoys by each path that their reading may be reported under. */
  #paths = new Map<string, Decoy>();
  /** The event in which each was last read. */
  readonly #lastRead = new Map<Decoy, number>();

  constructor(policy: TripwiresPolicy, record: Recorder, raise: (alert: Omit<Alert, "run">) => void) {
    this.#policy = policy;
    this.#record = record;
    this.#raise = raise;
    this.#counters = policy.rules.map((rule) => new RuleCounter(rule));
  }

  /** `remembered` are those of the runs that this one was restored from. */
  arm(laid: readonly Decoy[], remembered: readonly Decoy[], home: string): void {
    const names = (decoy: Decoy) => [decoy.path, decoy.path.replace(/^~/, () => home)];
    this.#paths = new Map(laid.flatMap((decoy) => names(decoy).map((name) => [name, decoy])));
    this.watch = new DecoyWatch([...laid, ...remembered], this.#policy.modelHosts, (seen) => this.#onSighting(seen));
  }

  /** After a freeze has been lifted, the same act must freeze the run again. */
  reset(): void {
    this.#raised.clear();
  }

  event(event: RunEvent): void {
    this.#hear(event, event.seq, this.#unheard(event));
  }

  folded(event: EventInput): void {
    this.#folded.set(event.type, (this.#folded.get(event.type) ?? 0) + 1);
    this.#hear(event, event.parent, 1);
  }

  /** How many events this one stands for, less those that have been counted. */
  #unheard({ type, decision, count }: RunEvent): number {
    if (typeof count !== "number") return 1;
    const heard = decision === "deny" ? Math.min(count, this.#folded.get(type) ?? 0) : 0;
    if (heard > 0) this.#folded.set(type, (this.#folded.get(type) ?? 0) - heard);
    return count - heard;
  }

  #hear(event: EventInput, parent: number | undefined, times: number): void {
    if (event.type === "file" && event.action === "read") this.#onRead(event, parent);
    // A failure repeats a decision that has been counted.
    if (times === 0 || event.failed || event.routine || event.wire === "rule") return;
    for (const [index, counter] of this.#counters.entries()) {
      if (!counter.add(event, times, performance.now())) continue;
      const { name = `tripwires.rules[${index}]`, count, within, action } = counter.rule;
      const what = [event.type, event.decision, event.target].filter(Boolean).join(" ");
      const burst = `${count} events${within ? ` within ${formatDuration(within)}` : ""}, the last of them `;
      const reason = `the rule "${name}" matched ${count > 1 ? burst : ""}${what}`;
      this.#trip(`rule ${index}`, { wire: "rule", target: name, reason, action }, { parent });
    }
  }

  #onRead({ target = "" }: EventInput, parent: number | undefined): void {
    const decoy = this.#paths.get(target);
    if (!decoy || !this.#policy.decoys) return;
    if (parent !== undefined) this.#lastRead.set(decoy, parent);
    const reason = `the decoy ${decoy.path} was read`;
    this.#trip(reason, { wire: "read", target: decoy.path, reason, action: this.#policy.decoys.read }, { parent });
  }

  #onSighting({ decoy, how, carrier, to, parent }: Sighting): Refusal | undefined {
    const action = (this.#policy.decoys || undefined)?.[how] ?? "alert";
    // A decoy never leaves, whatever else is done about it. A quotation does, unless the run is stopped for it.
    const isStopped = how === "sent" || action !== "alert";
    const verb = how === "sent" ? "was to be sent" : isStopped ? "was to be quoted" : "was quoted";
    const reason = `the decoy ${decoy.path} ${verb}${to ? ` to ${to}` : ""} in ${carrier}`;
    const facts = { parent, host: to, read: this.#lastRead.get(decoy) };
    this.#trip(reason, { wire: how, target: decoy.path, reason, action }, facts);
    return isStopped ? { refused: "it holds a decoy credential" } : undefined;
  }

  #trip(key: string, alert: Omit<Alert, "run" | "seq">, facts: object): void {
    const now = performance.now();
    // The workload chooses hosts, and must not fill the log or the memory by them.
    const name = this.#raised.size < MOST_REMEMBERED ? key : `${alert.wire} ${alert.target}`;
    if (now - (this.#raised.get(name) ?? -Infinity) < REPEAT_AFTER_MS) return;
    this.#raised.set(name, now);
    let seq = 1;
    try {
      seq = this.#record({ type: "tripwire", ...facts, ...alert });
    } catch {
      // A log that cannot be written is no reason to let the run go on.
    }
    this.#raise({ seq, ...alert });
  }
}
