import { messageOf } from "../errors.ts";
import type { Connection, Context } from "./context.ts";
import { explain, type Grounds, Refused } from "./refusal.ts";

/** The fields that a connection's or a request's events share. */
export interface Facts {
  target: string;
  parent: number | undefined;
  [field: string]: unknown;
}

export interface Report {
  status: number;
  body: { error: string };
}

/** Logs why something was not carried, and gives what to tell the workload. It never throws. */
export function report({ record, runId }: Context, facts: Facts, error: unknown): Report {
  const { target } = facts;
  try {
    if (error instanceof Refused) {
      const { reason, rule, fix, status = 403 } = error.grounds;
      record({ type: "egress", ...facts, decision: "deny", reason, rule, fix });
      return { status, body: explain(error.grounds, target, runId) };
    }
    // The policy allowed it; the network or the server did not.
    const reason = messageOf(error).trim();
    record({ type: "egress", ...facts, decision: "allow", reason, failed: true });
    return { status: 502, body: { error: `cofferdam could not reach ${target}: ${reason}` } };
  } catch {
    return { status: 503, body: { error: "cofferdam cannot write its log, so nothing may pass" } };
  }
}

/** As `report`, for a refusal that is about no one request. */
export function refuseConnection(context: Context, connection: Connection, grounds: Grounds): Report {
  connection.logged = true;
  return report(context, { target: connection.target, parent: connection.parent }, new Refused(grounds));
}
