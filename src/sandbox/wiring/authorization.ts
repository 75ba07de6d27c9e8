/** Puts one run's decision point, approvals and protocol gates together. */
import { Approvals } from "../../authorization/approvals/index.ts";
import { Authorizer } from "../../authorization/authorizer.ts";
import { createDecider, type Mark } from "../../authorization/decider.ts";
import { mayBePush } from "../../authorization/git/claims.ts";
import type { SharedMarks } from "../../authorization/marks.ts";
import { type Mask, masking } from "../../authorization/masking.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { AuthorizationPort, GatedRequest, PushPort } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";

export interface Authorization extends AuthorizationPort {
  approvals: Approvals;
  pushes: PushPort;
  observe: Authorizer["observe"];
  marks(): readonly Mark[];
}

export async function createAuthorization(
  run: string,
  policy: Policy,
  record: Recorder,
  mask: Mask = String,
  inherited?: readonly Mark[],
  shared?: SharedMarks,
): Promise<Authorization> {
  const approvals = new Approvals({ run, policy, record, mask });
  const decider = await createDecider(policy, run, inherited);
  const authorizer = new Authorizer(decider, (hold) => approvals.hold(hold), masking(record, mask), shared);
  const { authorize, observe } = authorizer;
  const mcp =
    Object.keys(policy.mcp).length > 0
      ? (await import("../../authorization/mcp/remote.ts")).remoteMcpGates({ policy, authorize, observe, record })
      : undefined;
  const git = async (gated: GatedRequest) =>
    (await import("../../authorization/git/http.ts")).gatePush(gated, { authorize, record });
  return {
    approvals,
    authorize,
    observe,
    pushes: async (input, origin) =>
      (await import("../../authorization/git/stream.ts")).gatePushStream(input, origin, { authorize, record }),
    marks: () => decider.marks,
    gateFor: (request) => mcp?.gateFor(request) ?? (mayBePush(request) ? git : undefined),
    carriedBy: async (request, body) =>
      mcp?.carriedBy(request, body) ??
      (mayBePush(request) ? (await import("../../authorization/git/http.ts")).pushIn(request, body) : undefined),
    whileAllowed: (...ongoing) => authorizer.whileAllowed(...ongoing),
  };
}
