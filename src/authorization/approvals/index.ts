import type { Recorder } from "../../evidence/events.ts";
import type { Action, Verdict } from "../../policy/actions.ts";
import type { Policy } from "../../policy/types.ts";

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
}

export interface ApprovalsOptions {
  run: string;
  policy: Policy;
  record: Recorder;
}

/** One run's held actions and grants. */
export class Approvals {
  constructor(_options: ApprovalsOptions) {}

  /** Logs the answer as an `approval` event before it settles. */
  async hold({ parent }: Hold): Promise<Verdict> {
    return { allowed: false, reason: "nobody answered", seq: parent };
  }

  /** Denies all that is held, and all that comes later. */
  close(): void {}
}
