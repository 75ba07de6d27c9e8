import type { Refusal } from "../policy/ports.ts";
import { shellWord } from "../text.ts";

export interface Grounds {
  reason: string;
  /** The value of `--allow` that would let it through. */
  rule?: string;
  fix?: string;
  /** For HTTP. By default, 403. */
  status?: number;
}

/** The gateway's own decision not to carry something, thrown to where the client can be told. */
export class Refused extends Error {
  readonly grounds: Grounds;

  constructor(grounds: Grounds) {
    super(grounds.reason);
    this.grounds = grounds;
  }
}

/** What the workload is told. Many clients show `error` alone, so that says it all. */
export function explain({ reason, rule, fix }: Grounds, target: string, run: string) {
  const ask = rule && `Ask the person who runs this sandbox for: cofferdam allow ${run} ${shellWord(rule)}`;
  const advice = fix ?? ask;
  const error = `cofferdam refused ${target}: ${reason}${advice ? `. ${advice}` : ""}`;
  return { error, decision: "deny", target, reason, rule, fix: advice };
}

export function throwIfRefused(refusal: Refusal | undefined): void {
  if (refusal) throw new Refused({ reason: refusal.refused, fix: refusal.fix });
}

/** For a `catch` that leaves any other failure for later. */
export function unlessRefused(error: unknown): undefined {
  if (error instanceof Refused) throw error;
}
