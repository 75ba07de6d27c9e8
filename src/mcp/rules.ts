/** The sandbox bounds what these tools can do, so a call needs no rule. A rule that denies or holds one still counts. */
import { CofferdamError } from "../errors.ts";
import { resolvePolicy } from "../policy/load.ts";
import type { Policy } from "../policy/types.ts";

/** What rules know this server by. */
export const SERVER = "cofferdam";

export function mayRuleOnCalls({ authorization: { ask, deny, untrusted, sensitive, cedar } }: Policy): boolean {
  const namesTools = (rule: object | string) => typeof rule === "object" && ("tool" in rule || "mcp" in rule);
  return cedar.length > 0 || [...ask, ...deny, ...untrusted, ...sensitive].some(namesTools);
}

export function withCallsAllowed(policy: Policy): Policy {
  if (!mayRuleOnCalls(policy)) return policy;
  if (Object.keys(policy.mcp).some((name) => name.toLowerCase() === SERVER)) {
    throw new CofferdamError("policy", `the policy names a remote MCP server "${SERVER}", as this one is named`, {
      fix: "Give it another name under mcp.",
    });
  }
  const own = resolvePolicy({ authorization: { allow: [{ mcp: SERVER }] } }).authorization.allow;
  return { ...policy, authorization: { ...policy.authorization, allow: [...policy.authorization.allow, ...own] } };
}
