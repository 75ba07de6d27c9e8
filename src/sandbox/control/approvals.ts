/** Lists and answers the held actions of every live run of this user, whichever process supervises it. */
import { findId, notHeld } from "../../authorization/approvals/answer.ts";
import type { ApprovalsRequest } from "../../authorization/approvals/requests.ts";
import type { Approval, ApprovalAnswer, Via } from "../../authorization/approvals/types.ts";
import { CofferdamError } from "../../errors.ts";
import { liveRuns, runDirectory } from "../runs/runs.ts";
import { ask } from "./remote.ts";

/** A supervisor that is stopped, as by Ctrl-Z, accepts a connection and says nothing. */
const PATIENCE_MS = 5000;

/** Which runs to look at. By default, all. */
export interface Scope {
  run?: string;
  tenant?: string;
  /** Hears of a run that did not reply in time, and was left out. */
  onSilent?(run: string): void;
}

async function request<Reply>(id: string, request: ApprovalsRequest, signal?: AbortSignal): Promise<Reply> {
  const run = { id, directory: runDirectory(id), live: true };
  return (await ask(run, { action: "approvals", request }, undefined, signal)).approvals as Reply;
}

/** Undefined if the run is starting or has just ended, or the action is no longer held. */
async function look<Reply>(run: string, what: ApprovalsRequest, { onSilent }: Scope): Promise<Reply | undefined> {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    return await request<Reply>(run, what, signal);
  } catch (error) {
    if (signal.aborted) onSilent?.(run);
    else if (!(error instanceof CofferdamError)) throw error;
    return undefined;
  }
}

function idsByRun(scope: Scope): Promise<{ run: string; held: string[]; past: string[] }[]> {
  const runs = liveRuns().filter(({ id, tenant }) => id === (scope.run ?? id) && tenant === (scope.tenant ?? tenant));
  return Promise.all(
    runs.map(async ({ id }) => ({ run: id, held: [], past: [], ...(await look<object>(id, { verb: "ids" }, scope)) })),
  );
}

/** Oldest first. Those in `known` are not fetched again. */
export async function listApprovals(scope: Scope = {}, known: Approval[] = []): Promise<Approval[]> {
  const found = (await idsByRun(scope)).flatMap(({ run, held }) =>
    held.map(async (id) => known.find((one) => one.id === id) ?? look<Approval>(run, { verb: "get", id }, scope)),
  );
  return (await Promise.all(found)).flatMap((one) => one ?? []).sort((a, b) => a.asked.localeCompare(b.asked));
}

async function locate(reference: string, scope: Scope): Promise<{ run: string; id: string }> {
  const runs = await idsByRun(scope);
  const owners = new Map(runs.flatMap(({ run, held, past }) => [...held, ...past].map((id) => [id, run])));
  const id = findId(reference, owners.keys());
  if (id === undefined) throw notHeld(reference);
  return { id, run: owners.get(id) as string };
}

/**
 * Gives what was answered, once the answer is in the log.
 *
 * @throws CofferdamError if it is no longer held. The answer has then done nothing.
 */
export async function answerApproval(
  reference: string,
  answer: ApprovalAnswer,
  { via, ...scope }: Scope & { via: Via },
): Promise<Approval> {
  const { run, id } = await locate(reference, scope);
  return request(run, { verb: "answer", id, answer, via });
}
