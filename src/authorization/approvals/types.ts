import type { Action } from "../../policy/actions.ts";

/** An action that waits for a person. */
export interface Hold {
  actions: Action[];
  target: string;
  /** Exactly what will happen. */
  shown: Record<string, string>;
  /** Why the policy asks. */
  reason: string;
  /** The logged `ask` decision. */
  parent: number;
  signal?: AbortSignal;
  /** When whoever asked will give up, if that is known, in milliseconds since 1970. */
  deadline?: number;
}

/** A held action, as a person is shown it. `shown`, `actions` and `target` come from the workload: show them as text. */
export interface Approval extends Omit<Hold, "parent" | "signal" | "deadline"> {
  /** Random. The workload is never told it. */
  id: string;
  run: string;
  tenant: string;
  agent: string;
  /** The `ask` event in the run's log, whose parents led to it. */
  seq: number;
  /** SHA-256 of `actions`, `shown` and `reason`, to which a grant is bound. */
  digest: string;
  asked: string;
  /** With no answer by then, it is denied. */
  expires: string;
}

export interface DenyOptions {
  /** Who decided, for the log. */
  by?: string;
  /** Goes into the log, and to the workload. */
  reason?: string;
}

export interface ApproveOptions extends DenyOptions {
  /** How often exactly this action may happen in this run, this time included. */
  uses?: number;
  /** For how long exactly this action may happen again in this run: a duration such as `"10m"`, or milliseconds. */
  for?: string | number;
}

export interface ApprovalAnswer extends ApproveOptions {
  approved: boolean;
}

/** How an answer arrived. */
export type Via = "cli" | "library" | "callback" | "webhook" | "dashboard" | "api";

/**
 * Hears of each held action. `true` approves it, and `false` or a throw denies it. `undefined` leaves it held, for
 * another way to answer. `signal` fires once it is no longer held.
 */
export type ApprovalCallback = (
  approval: Approval,
  context: { signal: AbortSignal },
  // biome-ignore lint/suspicious/noConfusingVoidType: a callback that only notifies returns nothing.
) => boolean | ApprovalAnswer | void | Promise<boolean | ApprovalAnswer | undefined | void>;
