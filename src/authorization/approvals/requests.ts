/** What other processes of the same user ask of a run's approvals, over its control socket. */
import type { HookPayload } from "../hook/payload.ts";
import type { Approvals } from "./index.ts";
import type { ApprovalAnswer, Via } from "./types.ts";

export type ApprovalsRequest =
  | { verb: "ids" }
  | { verb: "get"; id: string }
  | { verb: "answer"; id: string; answer: ApprovalAnswer; via: Via }
  /** Only the keeper of an agent's session serves this. */
  | { verb: "hook"; payload: HookPayload };

export function serveApprovals(approvals: Approvals, request: ApprovalsRequest): unknown {
  if (request.verb === "answer") return approvals.answer(request.id, request.answer, request.via);
  return request.verb === "get" ? approvals.get(request.id) : approvals.ids();
}
