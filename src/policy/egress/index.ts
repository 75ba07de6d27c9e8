export { matches } from "./match.ts";
export { type EgressRule, formatRule, type HostRule, parseRule, type TcpRule } from "./rule.ts";
export { type EgressInput, type EgressPolicy, egressSchema, hostRuleSchema } from "./schema.ts";
