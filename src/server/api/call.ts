/** What the handlers of the API's routes share. */
import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import type { Operator } from "../../assessment/operator.ts";
import type { Name, ROUTES, Takes } from "../../client/wire/routes.ts";
import type { Receipt } from "../../sandbox/types.ts";
import { holdReply } from "../allowance.ts";
import type { Caller, Env, Services } from "../app.ts";
import { ServerError, withoutState } from "../errors.ts";
import type { Entered, Hosted } from "../fleet/types.ts";
import { report } from "../report.ts";

export interface Scope extends Omit<Services, "operator"> {
  c: Context<Env>;
  caller: Caller;
  /** It also knows pooled runs, and those that the server's own account started under the tenant's name. */
  operator: Operator;
}

/** Of a route whose path names a run, which has been found among the tenant's own. */
export interface RunScope extends Scope {
  run: { id: string; hosted: Hosted };
}

export type Call<N extends Name> = ((typeof ROUTES)[N]["at"] extends `${string}:run${string}` ? RunScope : Scope) & {
  input: Takes<N>;
};

export type Handlers<Names extends Name = Name> = { [N in Names]: (call: Call<N>) => Promise<unknown> };

export function requireUnended({ id, hosted }: RunScope["run"]): Hosted {
  if (hosted.state !== "ended") return hosted;
  throw new ServerError(409, `run ${id} has ended: ${withoutState(hosted.detail ?? "it was closed")}`, { kind: "run" });
}

/** The run's sandbox, woken if it sleeps, and so perhaps as a later run. */
export function enter({ fleet, caller, run }: RunScope): Promise<Entered> {
  return fleet.enter(caller, requireUnended(run).id);
}

/** The runs that the tenant's clients were given. */
export async function ownRuns({ fleet, caller }: Scope): Promise<Set<string>> {
  return new Set((await fleet.runs(caller)).map(({ id }) => id));
}

/** Its warnings are about the server's machine, and may be about another tenant's runs. */
export function shownReceipt({ detail, warnings, ...receipt }: Receipt): Receipt {
  for (const warning of warnings) report(`run ${receipt.id}: ${warning}`);
  const told = warnings.length > 0 ? ["the server had warnings, which are in its own log"] : [];
  return { ...receipt, detail: detail && withoutState(detail), warnings: told };
}

export function beginStream({ c }: Scope, type: string): ServerResponse {
  const { outgoing } = c.env;
  outgoing.writeHead(200, { "content-type": type, "cache-control": "no-store", "x-accel-buffering": "no" });
  outgoing.flushHeaders();
  return outgoing;
}

/** A source that fails cuts the reply off, which every reader of these streams notices. */
export function stream(scope: Scope, type: string, source: AsyncIterable<Buffer | string>): Response {
  const { memory, label } = scope.caller;
  async function* counted() {
    for await (const piece of source) {
      // Beside what it was made from.
      const release = holdReply(memory, 2 * piece.length);
      yield piece;
      release();
    }
  }
  pipeline(counted, beginStream(scope, type)).catch((error) => {
    const hasLeft = error?.code === "ERR_STREAM_PREMATURE_CLOSE" || error?.name === "AbortError";
    if (!hasLeft && ![499, 507].includes(error?.status)) report(`a stream for ${label} failed`, error);
  });
  return RESPONSE_ALREADY_SENT;
}
