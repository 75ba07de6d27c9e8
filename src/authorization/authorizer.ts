/** Every gate's way to a verdict: the decision, its event, and a person's answer where the policy asks for one. */
import type { Recorder } from "../evidence/events.ts";
import type { Action, Authorize, Question, Ruling, Verdict } from "../policy/actions.ts";
import { Recent } from "../recent.ts";
import { type Asked, digestOf, together } from "./approvals/asked.ts";
import type { Hold } from "./approvals/index.ts";
import type { Decider } from "./decider.ts";
import { loggable } from "./loggable.ts";
import { isTwoWay, type Mark, type SharedMarks } from "./marks.ts";
import { strictest } from "./rules/rulings.ts";

const MOST_CARRIED = 1000;
const SHARED = "a run with the same home or MCP client has it";

export class Authorizer {
  readonly #decider: Decider;
  readonly #hold: (hold: Hold) => Promise<Verdict>;
  readonly #record: Recorder;
  readonly #shared: SharedMarks | undefined;
  /** Each decides again on something that is under way. */
  readonly #ongoing = new Set<() => void>();
  /** By the event that approved a request: the digest of what it carries, until its gate asks about that. */
  readonly #carried = new Recent<number | undefined, string>(MOST_CARRIED);

  constructor(decider: Decider, hold: (hold: Hold) => Promise<Verdict>, record: Recorder, shared?: SharedMarks) {
    this.#decider = decider;
    this.#hold = hold;
    this.#record = record;
    this.#shared = shared;
    this.#marked(decider.marks, { parent: 1 });
    this.#catchUp();
  }

  readonly authorize: Authorize = (question) => {
    const { effect, reason } = this.#decide(question);
    if (effect === "ask") return this.#ask(question, reason);
    return this.#conclude(question, { allowed: effect === "allow", reason, seq: question.parent });
  };

  /** Marks the run for what it is about to read. A gate calls it for what passes with no decision, such as a list. */
  readonly observe = (actions: Action[], target: string, parent?: number): void => {
    const marks = actions.flatMap((action) => this.#decider.observe(action));
    this.#marked(marks, { target, parent });
  };

  /** Takes on what the runs that it shares with have read since it last looked. */
  #catchUp(): void {
    if (!this.#shared) return;
    this.#marked(this.#decider.inherit(this.#shared.read()), { parent: 1, reason: SHARED });
  }

  #marked(marks: readonly Mark[], cause: { parent?: number; target?: string; reason?: string }): void {
    for (const mark of marks) {
      this.#shared?.add(mark);
      this.#record({ type: "policy", action: "mark", mark, ...cause });
    }
    if (marks.length > 0) for (const check of this.#ongoing) check();
  }

  /** For a connection, which could go on sending after the run has read what makes sending unsafe. */
  whileAllowed(action: Action, prior: Ruling, withdrawn: (reason: string) => void): () => void {
    const before = this.#decider.decide(action, prior);
    const check = () => {
      const { effect, reason } = this.#decider.decide(action, prior);
      if (effect === "allow" || reason === before.reason) return;
      this.#ongoing.delete(check);
      withdrawn(reason);
    };
    this.#ongoing.add(check);
    return () => void this.#ongoing.delete(check);
  }

  #decide({ actions, prior }: Question): Ruling {
    this.#catchUp();
    return strictest(actions.map((action) => this.#decider.decide(action, prior, actions)));
  }

  #log({ actions, target, event }: Question, decision: Ruling["effect"], reason: string, parent?: number): number {
    return this.#record({ type: "tool", target, actions: loggable(actions), ...event, decision, reason, parent });
  }

  async #ask(question: Question, reason: string): Promise<Verdict> {
    const { actions, target, signal, deadline } = question;
    const own = { actions, target, reason, shown: await question.shown() };
    const inner = await this.#carriedBy(question);
    const parent = this.#log(question, "ask", reason, question.parent);
    const answer =
      this.#approvedWithRequest(own, question.parent, parent) ??
      (await this.#hold({ ...(inner ? together(inner, own) : own), parent, signal, deadline }));
    if (!answer.allowed) return this.#conclude(question, answer);
    // The run may have read something while it waited, of which the person was not told.
    const now = this.#decide(question);
    if (now.effect === "deny") return this.#conclude(question, { ...answer, allowed: false, reason: now.reason });
    if (now.effect === "ask" && now.reason !== reason && actions.some(isTwoWay)) return this.#ask(question, now.reason);
    if (inner) this.#carried.set(answer.seq, digestOf(inner));
    return this.#conclude(question, answer);
  }

  /** What it carries that would be held in its turn. One prompt shows both, so that nobody is asked twice. */
  async #carriedBy({ carries }: Question): Promise<Asked | undefined> {
    const question = await carries?.();
    if (!question) return undefined;
    const { actions, target } = question;
    const { effect, reason } = this.#decide(question);
    return effect === "ask" ? { actions, target, reason, shown: await question.shown() } : undefined;
  }

  /** Once, and only for just what was shown. `grant` is the event that the question follows. */
  #approvedWithRequest(asked: Asked, grant: number | undefined, parent: number): Verdict | undefined {
    const digest = this.#carried.get(grant);
    this.#carried.delete(grant);
    if (digest === undefined || digest !== digestOf(asked)) return undefined;
    const reason = "it was approved with its request";
    const event = { type: "approval", decision: "allow", target: asked.target, via: "grant" } as const;
    return { allowed: true, reason, seq: this.#record({ ...event, reason, grant, parent }) };
  }

  #conclude(question: Question, verdict: Verdict): Verdict {
    const { allowed, reason } = verdict;
    const seq = question.logsOutcome
      ? verdict.seq
      : this.#log(question, allowed ? "allow" : "deny", reason, verdict.seq);
    if (allowed) this.observe(question.actions, question.target, seq);
    return { allowed, reason, seq };
  }
}
