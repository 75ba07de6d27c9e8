/** What other processes of the same user ask of a run's approvals, over its control socket. */
import type { HookPayload } from "../hook/payload.ts";
import type { Approvals } from "./index.ts";
import type { ApprovalAnswer, Via } from "./types.ts";

/** Only the keeper of an agent's session serves this. */
export interface HookRequest {
  verb: "hook";
  payload: HookPayload;
  /** When the hook will give up, in milliseconds since 1970. */
  deadline: number;
}

export type ApprovalsRequest =
  | { verb: "ids" }
  | { verb: "get"; id: string }
  | { verb: "answer"; id: string; answer: ApprovalAnswer; via: Via }
  | HookRequest;

export function serveApprovals(approvals: Approvals, request: ApprovalsRequest): unknown {
  if (request.verb === "answer") return approvals.answer(request.id, request.answer, request.via);
  return request.verb === "get" ? approvals.get(request.id) : approvals.ids();
}
