/** What a run has read, and what may therefore no longer leave it unasked. */
import type { Action, Ruling } from "../policy/actions.ts";
import { isShortRule, type Source } from "../policy/authorization/index.ts";
import { type HostRule, matches } from "../policy/egress/index.ts";
import { pathMayMatch, pathSurelyMatches } from "../policy/egress/path.ts";
import type { Policy } from "../policy/types.ts";
import { isAt, ruleMatches } from "./rules/match.ts";
import { isGatedDatabase } from "./rules/tunnels.ts";

export const MARKS = ["untrusted", "sensitive"] as const;
export type Mark = (typeof MARKS)[number];

/** The marks of the runs that this one can pass data to, or get it from. */
export interface SharedMarks {
  read(): Mark[];
  add(mark: Mark): void;
}

const HELD: Ruling = {
  effect: "ask",
  reason: "the run has read untrusted and sensitive sources, and this can send data out",
};

function mightFetch(rule: HostRule, action: Action): boolean {
  if (action.kind === "connect") return isAt(rule, action);
  if (action.kind !== "http" || !isAt(rule, action)) return false;
  const { methods, paths } = rule;
  const read = action.methods.flatMap((method) => (method === "WEBSOCKET" ? [method, "GET"] : [method]));
  return (
    (!methods || read.some((method) => methods.includes(method))) &&
    (!paths || paths.some((pattern) => pathMayMatch(pattern, action.path)))
  );
}

function surelyStays(rule: Source, action: Action): boolean {
  if (rule === "workspace") return false;
  if (isShortRule(rule)) return ruleMatches(rule, action, "surely");
  if (!("host" in action) || !matches(rule, { host: action.host, port: action.port })) return false;
  if ("tcp" in rule) return action.kind === "connect";
  if (action.kind !== "http") return false;
  const { methods, paths } = rule;
  return (
    (!methods || action.methods.every((method) => methods.includes(method))) &&
    (!paths || paths.some((pattern) => pathSurelyMatches(pattern, action.path)))
  );
}

/** Whether it can send on what it reads, before another decision is made. */
export function isTwoWay(action: Action): boolean {
  return action.kind === "http" ? action.methods.includes("WEBSOCKET") : ["connect", "sql"].includes(action.kind);
}

export class Marks {
  readonly #policy: Policy;
  /** A query can hold a thousand statements, each of which is decided with all the others. */
  readonly #gains = new WeakMap<readonly Action[], Mark[]>();
  #held: readonly Mark[];

  constructor(policy: Policy, inherited: readonly Mark[]) {
    this.#policy = policy;
    this.#held = MARKS.filter((mark) => inherited.includes(mark) || policy.authorization[mark].includes("workspace"));
  }

  get held(): readonly Mark[] {
    return this.#held;
  }

  /** Marks that it has not got yet. */
  gainedBy(action: Action): Mark[] {
    return MARKS.filter(
      (mark) =>
        !this.#held.includes(mark) && this.#policy.authorization[mark].some((rule) => this.#mightRead(rule, action)),
    );
  }

  add(marks: Mark[]): void {
    if (marks.length > 0) this.#held = MARKS.filter((mark) => this.#held.includes(mark) || marks.includes(mark));
  }

  /** The marks under which an action is judged. One statement can read a secret and store it in the open. */
  during(action: Action, together: readonly Action[]): readonly Mark[] {
    const { untrusted, sensitive } = this.#policy.authorization;
    if (untrusted.length + sensitive.length === 0 || !isTwoWay(action)) return this.#held;
    const gained = this.#gainedByAll(together);
    return MARKS.filter((mark) => this.#held.includes(mark) || gained.includes(mark));
  }

  #gainedByAll(actions: readonly Action[]): Mark[] {
    const gained = this.#gains.get(actions) ?? [...new Set(actions.flatMap((action) => this.gainedBy(action)))];
    this.#gains.set(actions, gained);
    return gained;
  }

  ruling(action: Action, marks: readonly Mark[]): Ruling | undefined {
    if (marks.length < MARKS.length) return undefined;
    if (action.kind === "sql" && (action.effect === "read" || action.effect === "session")) return undefined;
    if (action.kind === "connect" && isGatedDatabase(this.#policy, action)) return undefined;
    return this.#policy.authorization.contained.some((rule) => surelyStays(rule, action)) ? undefined : HELD;
  }

  #mightRead(rule: Source, action: Action): boolean {
    if (rule === "workspace") return false;
    if (!isShortRule(rule)) return mightFetch(rule, action);
    // Bytes that are relayed unread could be any query.
    if ("sql" in rule && action.kind === "connect") {
      return isAt(rule.host, action) && !isGatedDatabase(this.#policy, action);
    }
    return ruleMatches(rule, action, "might");
  }
}
