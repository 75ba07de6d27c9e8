import type { Transform } from "node:stream";
import type { Recorder } from "../evidence/events.ts";
import type { EgressPolicy } from "../policy/egress/index.ts";
import { formatSize } from "../policy/units.ts";
import { checkpoint } from "./checkpoint.ts";
import { Refused } from "./refusal.ts";

type Kind = keyof EgressPolicy["budget"];

/** What a run may still send. It is charged before a byte leaves, so it is never overdrawn. */
export class Budget {
  readonly #limits: EgressPolicy["budget"];
  readonly #record: Recorder;
  readonly #used = { sent: 0, requests: 0 };
  readonly #reported = new Set<Kind>();

  constructor(limits: EgressPolicy["budget"], record: Recorder) {
    this.#limits = limits;
    this.#record = record;
  }

  get countsBytes(): boolean {
    return this.#limits.sent !== undefined;
  }

  /** Charges a request or a tunnel, and its first bytes. A body that is known not to fit is refused unsent. */
  open(bytes: number, toFollow = 0): void {
    this.#check("requests", 1);
    this.#check("sent", bytes + toFollow);
    this.#used.requests++;
    this.#used.sent += bytes;
  }

  send(bytes: number): void {
    this.#check("sent", bytes);
    this.#used.sent += bytes;
  }

  /** Passes bytes on until `inspect` throws or the budget is spent, then fails with `Refused`. */
  meter(inspect?: (piece: Buffer) => void): Transform {
    return checkpoint((piece) => {
      inspect?.(piece);
      this.send(piece.length);
    });
  }

  #check(kind: Kind, amount: number): void {
    const limit = this.#limits[kind];
    if (limit === undefined || this.#used[kind] + amount <= limit) return;
    const size = kind === "sent" ? `${formatSize(limit)} sent` : `${limit} requests`;
    const reason = `it would exceed the run's budget of ${size}`;
    if (!this.#reported.has(kind)) {
      this.#record({ type: "limit", decision: "deny", target: `egress.budget.${kind}`, reason });
      this.#reported.add(kind);
    }
    throw new Refused({ reason, fix: `Raise egress.budget.${kind} in the policy` });
  }
}
