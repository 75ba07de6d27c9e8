/** Decides a recorded run's actions again, in their order, under another policy. */
import { readCedar } from "../../authorization/cedar/files.ts";
import { HOOK_HOST } from "../../authorization/hook/payload.ts";
import type { LoggedAction } from "../../authorization/loggable.ts";
import { MARKS, type Mark } from "../../authorization/marks.ts";
import { ruleMatches } from "../../authorization/rules/match.ts";
import { strictest } from "../../authorization/rules/rulings.ts";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { RunEvent } from "../../evidence/events.ts";
import { logPath } from "../../evidence/head.ts";
import { readEvents } from "../../evidence/read.ts";
import { verifyLog } from "../../evidence/verify.ts";
import type { Action, Ruling } from "../../policy/actions.ts";
import { isShortRule } from "../../policy/authorization/index.ts";
import { checkLiveRule } from "../../policy/combine.ts";
import { requireApart } from "../../policy/domains.ts";
import { type EgressRule, formatRule, parseRule } from "../../policy/egress/index.ts";
import type { Policy } from "../../policy/types.ts";
import { Judge } from "./judge.ts";
import { describeAction, destinationOf, recordedIn, refusedByRules } from "./recorded.ts";

type Effect = Ruling["effect"];

export interface Replay {
  /** How many decisions come out as they did. */
  same: number;
  changes: { seq: number; action: string; was: Effect; now: Effect; reason: string; count: number }[];
  unjudged: { seq: number; action: string; why: string; count: number }[];
  /** Where the run would have gained each mark. */
  marks: { seq: number; mark: Mark }[];
  /** The egress rules that the run started with, and this policy lacks. */
  dropped: string[];
}

/** One event can stand for many that were alike. */
const countOf = ({ count }: RunEvent) => (typeof count === "number" ? count : 1);
const isMark = (event: RunEvent) => event.type === "policy" && event.action === "mark";

class Replayer {
  readonly result: Replay = { same: 0, changes: [], unjudged: [], marks: [], dropped: [] };
  readonly #policy: Policy;
  readonly #judge: Judge;
  readonly #cedarReadsInput: boolean;
  readonly #live: EgressRule[] = [];
  /** What was held and has no outcome yet, with what the new policy says of each. */
  readonly #held = new Map<string, Effect[]>();

  constructor(policy: Policy, judge: Judge) {
    this.#policy = policy;
    this.#judge = judge;
    this.#cedarReadsInput = readCedar(policy.authorization.cedar).some(({ keys }) => keys.length > 0);
    this.result.marks.push(...judge.decider.marks.map((mark) => ({ seq: 1, mark })));
  }

  take(event: RunEvent): void {
    if (event.type === "run.start" && Array.isArray(event.allow)) {
      const allowed = this.#policy.egress.allow.map(formatRule);
      this.result.dropped = event.allow.filter((rule) => !allowed.includes(rule));
    }
    if (event.type === "policy" && event.action === "allow") this.#allow(event);
    // An MCP server's lists and notices mark a run with no decision of their own.
    const [, server, tool] = (isMark(event) && /^mcp:([^/]+)\/(method:.*)$/.exec(event.target ?? "")) || [];
    if (server && tool) this.#observe(event, [{ kind: "mcp", server, tool, input: {}, definition: "same" }]);
    if (event.type !== "egress" && event.type !== "tool") return;
    if (event.type === "egress" && event.target === `${HOOK_HOST}:80`) return;
    // A failure or a cut follows the event that allowed the same action.
    if (!event.decision || event.failed || event.reason?.startsWith("it was cut, since ")) return;
    if (event.count !== undefined && !event.actions) {
      this.#skip(event, event.target, "a flood of refusals was counted and not listed");
    } else this.#decide(event, event.decision);
  }

  #allow({ seq, target = "" }: RunEvent): void {
    const { access } = this.#judge;
    try {
      const rule = parseRule(target);
      checkLiveRule(this.#policy, rule);
      requireApart(this.#policy, { rules: [...this.#live, rule], registries: access.registries });
      access.add(rule);
      this.#live.push(rule);
    } catch (error) {
      const [reason = ""] = messageOf(error).split("\n");
      this.result.changes.push({
        seq,
        action: `cofferdam allow ${target}`,
        was: "allow",
        now: "deny",
        reason,
        count: 1,
      });
    }
  }

  #decide(event: RunEvent, was: Effect): void {
    const recorded = recordedIn(event);
    if (!recorded) return void this.#decideUnread(event);
    const { actions } = recorded;
    const identity = JSON.stringify(actions);
    const waiting = this.#held.get(identity);
    if (waiting && was !== "ask") {
      // The person is taken to answer as they did.
      if (waiting.shift() === "ask" && was === "allow") this.#observe(event, actions);
      if (waiting.length === 0) this.#held.delete(identity);
      return;
    }
    const rulings = actions.map((action) => ({ action, ...strictest(this.#judge.rulings(action, actions)) }));
    const { effect: now, reason } = strictest(rulings);
    const action = describeAction(rulings.find(({ effect }) => effect === now)?.action as Action);
    const missing = recorded.missing ?? (actions.some((one) => this.#needsInput(one)) && "its input was not logged");
    const byOtherGuard = was === "deny" && !refusedByRules(event);
    if (was === "ask") this.#held.set(identity, [...(waiting ?? []), missing ? "ask" : now]);

    if (missing) this.#skip(event, action, missing);
    else if (byOtherGuard && now !== "deny") this.#skip(event, action, `no rule refused it: ${event.reason}`);
    else if (now === was) this.result.same += countOf(event);
    else this.result.changes.push({ seq: event.seq, action, was, now, reason, count: countOf(event) });

    // What would newly ask is taken to be approved, which leads to the most marks. As in a run, a mark stays
    // though another guard then refuses the action.
    const happens = missing ? was === "allow" : now === "allow" || (now === "ask" && was !== "ask");
    if (happens) this.#observe(event, actions);
  }

  /** A connection that was refused before any request, or a message that could not be parsed. */
  #decideUnread(event: RunEvent): void {
    const destination = event.type === "egress" && refusedByRules(event) && destinationOf(event);
    if (!destination) {
      if (event.decision === "deny") this.#skip(event, event.target, `no rule refused it: ${event.reason}`);
      return;
    }
    const { access } = this.#judge;
    const opaque = /^it is neither|^TLS with the client/.test(event.reason ?? "");
    if (!opaque && access.decideDestination(destination).effect !== "deny") {
      this.#skip(event, event.target, "the host is open now, but no request on this connection was logged");
    } else this.#decide({ ...event, protocol: "tcp" }, "deny");
  }

  /** Whether some rule for this tool looks at arguments that the log does not have. */
  #needsInput(action: LoggedAction): boolean {
    if (action.inputSize === undefined) return false;
    const { allow, ask, deny, untrusted, sensitive, contained } = this.#policy.authorization;
    const rules = [allow, ask, deny, untrusted, sensitive, contained].flat().filter(isShortRule);
    const looks = rules.some((rule) => "input" in rule && ruleMatches({ ...rule, input: undefined }, action, "might"));
    return looks || this.#cedarReadsInput;
  }

  #observe({ seq }: RunEvent, actions: Action[]): void {
    const marks = actions.flatMap((action) => this.#judge.decider.observe(action));
    this.result.marks.push(...marks.map((mark) => ({ seq, mark })));
  }

  #skip(event: RunEvent, action: string | undefined, why: string): void {
    this.result.unjudged.push({ seq: event.seq, action: action ?? "?", why, count: countOf(event) });
  }
}

/** The marks that a run took over from a snapshot or another run. They are logged before it reads anything. */
function inheritedMarks(log: string): Mark[] {
  const found: unknown[] = [];
  for (const event of readEvents(log)) {
    if (event.type === "run.start" && !event.continues && !event.from) break;
    if (event.type === "policy" && event.action === "enforce") break;
    if (isMark(event)) found.push(event.mark);
  }
  return MARKS.filter((mark) => found.includes(mark));
}

export async function replayRun(policy: Policy, run: string): Promise<Replay> {
  const { intact, problem } = verifyLog(run);
  // A decision that is missing would pass for one that does not change.
  if (!intact) {
    const fix = `No replay of it can be trusted. Read it with: cofferdam log ${run}`;
    throw new CofferdamError("log", `the log of run ${run} is not intact: ${problem}`, { fix });
  }
  const log = logPath(run);
  const replayer = new Replayer(policy, await Judge.create(policy, run, inheritedMarks(log)));
  for (const event of readEvents(log)) replayer.take(event);
  return replayer.result;
}
