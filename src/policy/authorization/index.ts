import { formatRule } from "../egress/index.ts";
import { parseHostRule } from "../egress/rule.ts";
import { type AuthorizationPolicy, authorizationSchema, isShortRule, type Source } from "./schema.ts";

export * from "./schema.ts";

/** The same, with each host path in it replaced. */
export function mapAuthorizationPaths(policy: AuthorizationPolicy, map: (path: string) => string): AuthorizationPolicy {
  return { ...policy, cedar: policy.cedar.map(map) };
}

function flow(value: unknown, key?: string): string {
  if (Array.isArray(value))
    return value.length === 1 ? flow(value[0]) : `[${value.map((one) => flow(one)).join(", ")}]`;
  if (typeof value === "string") return /^[\w/][\w./:*-]*$/.test(value) ? value : JSON.stringify(value);
  if (typeof value !== "object" || value === null) return String(value);
  if (key === "host" && "host" in value) return formatRule(value as { host: string });
  const entries = Object.entries(value).filter(([, inner]) => inner !== undefined);
  return `{ ${entries.map(([name, inner]) => `${name}: ${flow(inner, name)}`).join(", ")} }`;
}

/** A rule as a policy would spell it on one line. */
export function formatShortRule(rule: Source): string {
  return rule === "workspace" || isShortRule(rule) ? flow(rule) : formatRule(rule);
}

/** An agent sends all that it has read to its model, so a preset's hosts cannot wait for a person. */
export function withPresetHosts(
  policy = authorizationSchema.parse(undefined),
  hosts: string[] = [],
): AuthorizationPolicy {
  return { ...policy, contained: [...policy.contained, ...hosts.map(parseHostRule)] };
}
