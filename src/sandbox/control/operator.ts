/** Everything that an operator does to runs. All that goes in or out is plain JSON, so it can cross a network. */
import type { Approval, ApprovalAnswer, Via } from "../../authorization/approvals/types.ts";
import type { RunEvent } from "../../evidence/events.ts";
import type { Verification } from "../../evidence/verify.ts";
import type { ShownChange } from "../../state/workspace/apply/shown.ts";
import type { ApplyOptions, ApplyResult, Change, Conflict, DiffOptions } from "../../state/workspace/types.ts";
import type { Killed, KillOptions, KillTarget } from "../containment/kill.ts";
import type { RunInfo } from "../runs/runs.ts";

/** A run, live or ended. Where the log's first line is damaged, only `id`, `status` and `started` are known. */
export interface RunSummary extends Partial<RunInfo> {
  id: string;
  started: string;
  status: "live" | "paused" | "unapplied" | "ended";
  /** Its first program. */
  command?: string[];
}

export interface EventQuery {
  /** Only events with a higher `seq`. */
  after?: number;
  /** From the page before. Without it, the log is read from its start to find `after`. */
  cursor?: number;
  /** By default 1,000, and at most 10,000. A page also ends at about 4 MiB. */
  limit?: number;
}

export interface EventPage {
  events: RunEvent[];
  /** Where the next page begins. */
  cursor: number;
  /** The page was full, if only of what `after` passes over. */
  more: boolean;
  /** Once this and `more` are both false, no further event will come. */
  live: boolean;
  /** How many of this page's lines are no events. */
  damaged: number;
  /** The log of an ended run stops within a line. */
  torn: boolean;
}

/** Each path here, and each that is given to `changes`, `diff` or `apply`, is relative to `workspace`. */
export interface Work<Item = Change> {
  run: string;
  /** Absent when nothing is unapplied. */
  workspace?: string;
  changes: Item[];
}

/** With any `conflicts`, nothing was applied, and `problem` says so. */
export interface Applied extends ApplyResult {
  run: string;
  workspace?: string;
  conflicts: Conflict[];
  problem?: string;
  canKeepBoth?: boolean;
}

/**
 * `run` is an id, a unique prefix of one, or `last`. A failure rejects with a `CofferdamError`. `Radius` is a parameter
 * only because its type lies above this directory: src/assessment/operator.ts fills it in, and has `localOperator`.
 */
export interface Operator<Radius = unknown> {
  /** Oldest first: the live runs, or with `all` the ended ones too. */
  runs(options?: { all?: boolean }): Promise<RunSummary[]>;
  run(run: string): Promise<RunSummary>;
  events(run: string, query?: EventQuery): Promise<EventPage>;
  /** What led to an event: `run.start` first, and the event last. Empty if there is no such event. */
  chain(run: string, seq: number): Promise<RunEvent[]>;
  verify(run: string, options?: { anchor?: string }): Promise<Verification>;
  changes(run: string, options?: { paths?: string[] }): Promise<Work>;
  diff(run: string, options?: DiffOptions & { paths?: string[] }): Promise<Work<ShownChange>>;
  /** Give `shown` the stamps from `diff`, so that nothing is applied that differs from what a person read. */
  apply(run: string, options?: ApplyOptions & { paths?: string[] }): Promise<Applied>;
  discard(run: string): Promise<{ run: string; discarded: boolean }>;
  /** Oldest first. `silent` are the runs that did not reply, whose held actions are missing. */
  approvals(options?: { run?: string }): Promise<{ held: Approval[]; silent: string[] }>;
  /** `id` may be a unique prefix. It rejects if the action is no longer held. `via` is by default `api`. */
  answer(id: string, answer: ApprovalAnswer, options?: { via?: Via }): Promise<Approval>;
  radius(run: string): Promise<Radius>;
  kill(target: KillTarget, options?: KillOptions): Promise<Killed[]>;
}
