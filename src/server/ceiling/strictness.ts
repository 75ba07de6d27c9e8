/** A client may add to the ceiling's checks, and take none away. */
import { isDeepStrictEqual } from "node:util";
import { approvalsSchema } from "../../policy/approvals.ts";
import { authorizationSchema, formatShortRule } from "../../policy/authorization/index.ts";
import type { Settings } from "../../policy/schema.ts";
import type { PolicyInput } from "../../policy/types.ts";
import { formatDuration } from "../../policy/units.ts";
import { type Ask, joined, STRICTER } from "./ask.ts";
import { atMost, refuse } from "./refuse.ts";

type Checks = Pick<PolicyInput, "authorization" | "tripwires" | "approvals">;

/** `ask` is as written, and `asked` the same once checked. */
export function narrowChecks(input: Checks, ask: Ask, asked: Settings): Checks {
  const own = authorizationSchema.parse(input.authorization);
  for (const rule of asked.authorization?.allow ?? []) {
    // It would lift a default. The ceiling's own apply anyway.
    if (own.allow.some((other) => isDeepStrictEqual(rule, other))) continue;
    refuse("authorization.allow", `${formatShortRule(rule)} is not among the ceiling's rules`);
  }
  const authorization = { ...input.authorization, protectedBranches: own.protectedBranches };
  const most = approvalsSchema.parse(input.approvals);
  const limit = (key: "timeout" | "perMinute" | "maxHeld", format: (n: number) => string) =>
    atMost(
      `approvals.${key}`,
      ask.approvals?.[key] === undefined ? undefined : asked.approvals?.[key],
      most[key],
      format,
    );
  return {
    authorization: joined(authorization, ask.authorization, STRICTER),
    tripwires: joined(input.tripwires, ask.tripwires, ["rules"]),
    approvals: {
      ...input.approvals,
      timeout: `${limit("timeout", formatDuration)}ms`,
      perMinute: limit("perMinute", String),
      maxHeld: limit("maxHeld", String),
    },
  };
}
