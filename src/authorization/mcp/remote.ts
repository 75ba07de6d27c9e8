import type { Recorder } from "../../evidence/events.ts";
import type { Authorize } from "../../policy/actions.ts";
import type { AuthorizationPort } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import type { GateOptions } from "./gate.ts";

/** It is loaded only for a policy that names an MCP server. */
export function remoteMcpGates(_context: {
  policy: Policy;
  authorize: Authorize;
  observe?: GateOptions["observe"];
  record: Recorder;
}): AuthorizationPort["gateFor"] {
  return () => undefined;
}
