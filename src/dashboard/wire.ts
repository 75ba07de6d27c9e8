/** What the dashboard's server sends to its page. The page imports this, so nothing here may lead to Node's types. */
import type { Approval } from "../authorization/approvals/types.ts";
import type { ApplyResult, Change, Conflict } from "../state/workspace/types.ts";

export interface RunView {
  id: string;
  status: "live" | "paused" | "unapplied" | "ended";
  started: string;
  isolation?: string;
  emulated?: true;
  tenant?: string;
  agent?: string;
  task?: string;
  workspace?: string;
  command: string;
}

/** An event in one line. */
export interface Row {
  seq: number;
  parent: number;
  time: string;
  type: string;
  decision?: string;
  text: string;
  /** A refusal that ordinary tools also meet. */
  routine?: true;
}

export interface RowPage {
  rows: Row[];
  cursor: number;
  more: boolean;
  live: boolean;
  damaged: number;
  torn: boolean;
}

export interface Step extends Row {
  /** How many steps before this one are left out. */
  skipped?: number;
}

export interface EventView {
  event?: Record<string, unknown>;
  /** The event itself is last. */
  chain: Step[];
}

export interface VerifyView {
  intact: boolean;
  status: string;
  events: number;
  problem?: string;
}

export interface FileView extends Change {
  patch: string;
  stamp?: string;
  /** `patch` is only the beginning. */
  cut?: true;
  added: number;
  removed: number;
  /** Why apply leaves it out. */
  why?: string;
}

export interface DiffView {
  workspace?: string;
  files: FileView[];
  /** Git's own data, which is applied whole or not at all. */
  git?: { paths: string[]; stamps: string[]; refs: Change[] };
  /** What has no patch and is left out, by reason. `names` may be fewer than `count`. */
  leftOut: { why: string; names: string[]; count: number }[];
}

export interface AppliedView extends Omit<ApplyResult, "applied" | "leftOut"> {
  applied: number;
  conflicts: Conflict[];
  canKeepBoth?: boolean;
}

export type HeldBrief = Pick<Approval, "id" | "run" | "agent" | "target" | "expires">;

export interface HeldList {
  held: HeldBrief[];
  silent: string[];
}

export interface HeldView extends Omit<Approval, "actions"> {
  chain: Step[];
}

export interface KilledView {
  id: string;
  forced: boolean;
  problems: string[];
}
