import { CofferdamError } from "../../errors.ts";
import type { Destination, HttpRequest } from "../ports.ts";
import { hostMatches } from "./host.ts";
import { forbids, isRequestRule, matches, methodsOf } from "./match.ts";
import { hidesTraversal, literalPattern } from "./path.ts";
import { type EgressRule, formatRule, type HostRule, type TcpRule } from "./rule.ts";

/** The rules that name hosts. Registries are judged by their presets. */
export interface Rules {
  allow: (HostRule | TcpRule)[];
  ask: (HostRule | TcpRule)[];
  deny: (HostRule | TcpRule)[];
}

export interface Denial {
  effect: "deny";
  reason: string;
  /** The rule that would allow it, where adding one would help. */
  rule?: string;
}

export type Decision = { effect: "allow" | "ask"; reason: string } | Denial;

export function namesHost(rule: EgressRule): rule is HostRule | TcpRule {
  return !("registry" in rule);
}

/** An `ask` rule opens a way by itself, for what a person then approves. */
const openers = ({ allow, ask }: Rules) => (ask.length === 0 ? allow : [...allow, ...ask]);

/** For what some rule lets through. Ask beats allow, on any reading of the request. */
export function openedBy(rules: Rules, opener: EgressRule, subject?: HttpRequest | Destination): Decision {
  const asking = rules.ask.find((rule) => rule === opener || (subject && forbids(rule, subject)));
  if (asking) return { effect: "ask", reason: `the rule ${formatRule(asking)} asks` };
  return { effect: "allow", reason: `allowed by ${formatRule(opener)}` };
}

/** Deny beats ask and allow, so adding a rule never weakens a stricter one. */
export function findDenial(rules: Rules, subject: HttpRequest | Destination): Denial | undefined {
  const rule = rules.deny.find((candidate) => forbids(candidate, subject));
  return rule && { effect: "deny", reason: `denied by the rule ${formatRule(rule)}` };
}

/** Whether some connection to this name could be allowed. */
export function decideName(rules: Rules, host: string): Decision {
  const candidates = openers(rules).filter((rule) => hostMatches(rule.host, host));
  const open = candidates.find((rule) =>
    (rule.port ? [rule.port] : [443, 80]).some((port) => !findDenial(rules, { host, port })),
  );
  if (open) return { ...openedBy(rules, open), effect: "allow" };
  return (
    findDenial(rules, { host, port: candidates[0]?.port ?? 443 }) ?? { effect: "deny", reason: "no rule allows it" }
  );
}

/** The request rule that bytes relayed unread to this destination would get around. */
function undoneByTunnel(rules: Rules, destination: Destination): EgressRule | undefined {
  const granted = inspectedRules(rules, destination);
  const denied = [...rules.deny, ...rules.ask].find(
    (rule) =>
      isRequestRule(rule) &&
      (matches(rule, destination) || (granted.length > 0 && !rule.port && hostMatches(rule.host, destination.host))),
  );
  return denied ?? (granted.every(isRequestRule) ? granted[0] : undefined);
}

/** Whether a connection's bytes may be relayed unread. */
export function decideTunnel(rules: Rules, destination: Destination): Decision {
  const denial = findDenial(rules, destination);
  if (denial) return denial;
  const undone = undoneByTunnel(rules, destination);
  if (undone) return { effect: "deny", reason: `the rule ${formatRule(undone)} needs every request here inspected` };
  const rule = openers(rules).find((candidate) => "tcp" in candidate && matches(candidate, destination));
  if (rule) return openedBy(rules, rule, destination);
  return { effect: "deny", reason: "no tcp:// rule allows it", rule: formatRule({ tcp: true, ...destination }) };
}

/** Refuses a `tcp://` rule that could never take effect, so that it is not shown as active. */
export function checkTunnels(rules: Rules): void {
  for (const rule of openers(rules)) {
    const undone = "tcp" in rule && undoneByTunnel(rules, rule);
    if (undone) throw undoneBy(rule, undone);
  }
}

export function undoneBy(tunnel: EgressRule, undone: EgressRule): CofferdamError {
  return new CofferdamError("policy", `${formatRule(tunnel)} would let requests get around ${formatRule(undone)}`, {
    fix: "Bytes under a tcp:// rule are relayed unread. Remove one of the two rules",
  });
}

/** The narrowest rule for a destination that a person would write. */
export function hostRuleFor({ host, port }: Destination): HostRule {
  return port === 443 || port === 80 ? { host } : { host, port };
}

function inspectedRules(rules: Rules, destination: Destination): (HostRule | TcpRule)[] {
  return openers(rules).filter((rule) => !("tcp" in rule) && matches(rule, destination));
}

/** Whether some request to this destination could be allowed. */
export function decideDestination(rules: Rules, destination: Destination): Decision {
  const denial = findDenial(rules, destination);
  if (denial) return denial;
  const [rule] = inspectedRules(rules, destination);
  if (rule) return { ...openedBy(rules, rule), effect: "allow" };
  return { effect: "deny", reason: "no rule allows it", rule: formatRule(hostRuleFor(destination)) };
}

/** The rule that allows this request and as little else as can be said. */
function requestRuleFor(request: HttpRequest): string | undefined {
  const methods = methodsOf(request);
  if (hidesTraversal(request.path) || !methods.every((method) => /^[A-Z][A-Z-]*$/.test(method))) return undefined;
  return formatRule({ ...hostRuleFor(request), methods, paths: [literalPattern(request.path)] });
}

export function decideRequest(rules: Rules, request: HttpRequest): Decision {
  const denial = findDenial(rules, request);
  if (denial) return denial;
  const rule = openers(rules).find((candidate) => !("tcp" in candidate) && matches(candidate, request));
  if (rule) return openedBy(rules, rule, request);
  const near = inspectedRules(rules, { host: request.host, port: request.port });
  if (near.length === 0) return decideDestination(rules, request);
  const reason = `the rules for this host allow only ${near.map(formatRule).join("; ")}`;
  return { effect: "deny", reason, rule: requestRuleFor(request) };
}
