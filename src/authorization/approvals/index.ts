/**
 * A hold leaves `#held` in the same synchronous step that logs its one outcome. That step is the whole of "once":
 * whichever of an answer, the deadline, a withdrawal and the run's end comes second finds nothing.
 */
import { randomBytes } from "node:crypto";
import { messageOf } from "../../errors.ts";
import type { EventInput, Recorder } from "../../evidence/events.ts";
import type { Verdict } from "../../policy/actions.ts";
import type { Policy } from "../../policy/types.ts";
import { formatDuration } from "../../policy/units.ts";
import { hasInput, type Mask } from "../masking.ts";
import { Allowance } from "./allowance.ts";
import { checkAnswer, findId, notHeld } from "./answer.ts";
import { digestOf, textOf } from "./asked.ts";
import { Grants } from "./grants.ts";
import { presented } from "./presented.ts";
import type { Approval, ApprovalAnswer, ApprovalCallback, Hold, Via } from "./types.ts";

export type { Hold } from "./types.ts";

const MOST_REMEMBERED = 1000;
const ENDED = { via: "end", reason: "the run ended before anyone answered" };
const WITHDRAWN = { via: "withdrawn", reason: "whoever asked has gone" };

export interface ApprovalsOptions {
  run: string;
  policy: Policy;
  record: Recorder;
  mask?: Mask;
}

interface Held {
  approval: Approval;
  size: number;
  over: AbortController;
  resolve(verdict: Verdict): void;
  reject(error: unknown): void;
}

type Outcome = Partial<EventInput> & { reason: string; via: string };

/** One run's held actions and grants. */
export class Approvals {
  readonly #options: ApprovalsOptions;
  readonly #allowance: Allowance;
  readonly #grants = new Grants();
  readonly #held = new Map<string, Held>();
  /** What became of the latest, to tell an answer that comes late. */
  readonly #past = new Map<string, string>();
  readonly #listeners = new Set<[Via, ApprovalCallback]>();
  #closed = false;

  constructor(options: ApprovalsOptions) {
    this.#options = options;
    this.#allowance = new Allowance(options.policy.approvals);
  }

  /** Gives the function that stops listening. */
  listen(via: Via, callback: ApprovalCallback): () => void {
    const listener: [Via, ApprovalCallback] = [via, callback];
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Logs the answer as an `approval` event before it settles. */
  async hold(hold: Hold): Promise<Verdict> {
    const { run, policy, mask = String } = this.#options;
    const { actions, parent: seq, signal, deadline = Infinity } = hold;
    const target = hasInput(actions) ? mask(hold.target) : hold.target;
    if (this.#closed || signal?.aborted) return this.#log({ target, seq }, false, this.#closed ? ENDED : WITHDRAWN);
    const digest = digestOf(hold);
    const granted = this.#granted(digest);
    if (granted) return this.#log({ target, seq }, true, granted);
    const size = Buffer.byteLength(textOf(hold));
    const excess = this.#allowance.admit(size, [...this.#held.values()]);
    if (excess) return this.#log({ target, seq }, false, { via: "limit", reason: excess });

    const { tenant, agent } = policy;
    const now = Date.now();
    const asked = new Date(now).toISOString();
    const wait = Math.max(0, Math.min(policy.approvals.timeout, deadline - now));
    const expires = new Date(now + wait).toISOString();
    const id = randomBytes(16).toString("hex");
    const approval: Approval = { id, run, tenant, agent, ...presented(hold, mask), seq, digest, asked, expires };
    return new Promise((resolve, reject) => {
      const held = { approval, size, over: new AbortController(), resolve, reject };
      this.#held.set(id, held);
      const timer = setTimeout(() => this.#expire(held), wait);
      held.over.signal.addEventListener("abort", () => clearTimeout(timer));
      signal?.addEventListener("abort", () => this.#settle(held, false, WITHDRAWN), { signal: held.over.signal });
      for (const [via, callback] of this.#listeners) void this.#consult(held, via, callback);
    });
  }

  /** The ids of what is held, oldest first, and of what lately was. */
  ids(): { held: string[]; past: string[] } {
    return { held: [...this.#held.keys()], past: [...this.#past.keys()] };
  }

  list(): Approval[] {
    return [...this.#held.values()].map(({ approval }) => structuredClone(approval));
  }

  get(reference: string): Approval {
    return structuredClone(this.#find(reference).approval);
  }

  /** Throws, and changes nothing, unless the answer is well formed and the action is still held. */
  answer(reference: string, given: ApprovalAnswer, via: Via): Approval {
    const answer = checkAnswer(given);
    const held = this.#find(reference);
    const { approved, by, uses, span } = answer;
    const { id, digest } = held.approval;
    const reason = [approved ? "it was approved" : "approval was denied", answer.reason ?? []].flat().join(": ");
    const widened = approved ? { uses, for: span && formatDuration(span) } : {};
    const seq = this.#settle(held, approved, { reason, by, via, ...widened })?.seq;
    if (seq === undefined) throw notHeld(id, this.#past.get(id));
    if (!approved) return held.approval;
    this.#grants.add(digest, answer, { id, seq, via });
    for (const twin of this.#held.values()) {
      const granted = twin.approval.digest === digest && !this.#expireIfDue(twin) && this.#granted(digest);
      if (granted) this.#settle(twin, true, granted);
    }
    return held.approval;
  }

  /** Denies all that is held, and all that comes later. */
  close(): void {
    this.#closed = true;
    for (const held of this.#held.values()) this.#settle(held, false, ENDED);
  }

  #find(reference: string): Held {
    const id = findId(reference, [...this.#held.keys(), ...this.#past.keys()]) ?? "";
    const held = this.#held.get(id);
    if (held && !this.#closed && !this.#expireIfDue(held)) return held;
    throw notHeld(reference, this.#past.get(id) ?? (this.#closed ? "its run has ended" : "no action has that id"));
  }

  #granted(digest: string): Outcome | undefined {
    const grant = this.#closed ? undefined : this.#grants.use(digest);
    return grant && { reason: "it was approved before", via: "grant", by: grant.by, grant: grant.seq };
  }

  /** A timer is late in a process that was stopped or busy, or on a machine that slept. */
  #expireIfDue(held: Held): boolean {
    const due = Date.now() >= Date.parse(held.approval.expires);
    if (due) this.#expire(held);
    return due;
  }

  #expire(held: Held): void {
    const { asked, expires } = held.approval;
    const reason = `nobody approved it within ${formatDuration(Date.parse(expires) - Date.parse(asked))}`;
    this.#settle(held, false, { via: "timeout", reason });
  }

  async #consult(held: Held, via: Via, callback: ApprovalCallback): Promise<void> {
    const { signal } = held.over;
    try {
      const answer = signal.aborted ? undefined : await callback(structuredClone(held.approval), { signal });
      if (answer === undefined || signal.aborted) return;
      this.answer(held.approval.id, typeof answer === "boolean" ? { approved: answer } : answer, via);
    } catch (error) {
      // The message is the host's own, so it is for the log and not for the workload.
      this.#settle(held, false, { via, reason: `the ${via} failed`, error: messageOf(error).slice(0, 500) });
    }
  }

  /** Undefined if the hold was over already. The log can refuse an approval, as for a run that is cut off or frozen. */
  #settle(held: Held, allowed: boolean, outcome: Outcome): Verdict | undefined {
    const { id } = held.approval;
    if (!this.#held.delete(id)) return undefined;
    let verdict: Verdict;
    try {
      // With a count it is not folded into a flood of refusals, which would lose who decided.
      verdict = this.#log(held.approval, allowed, { id, ...outcome, count: allowed ? undefined : 1 });
      held.resolve(verdict);
    } catch (error) {
      verdict = { allowed: false, reason: messageOf(error).split("\n")[0] ?? "", seq: undefined };
      held.reject(error);
    }
    this.#past.set(id, verdict.reason);
    if (this.#past.size > MOST_REMEMBERED) this.#past.delete(this.#past.keys().next().value as string);
    held.over.abort();
    return verdict;
  }

  #log({ target, seq: parent }: Pick<Approval, "target" | "seq">, allowed: boolean, outcome: Outcome): Verdict {
    const decision = allowed ? "allow" : "deny";
    const seq = this.#options.record({ type: "approval", parent, decision, target, ...outcome });
    return { allowed, reason: outcome.reason, seq };
  }
}
