import type { RunEvent } from "../../evidence/events.ts";
import { hostRuleFor } from "./decide.ts";
import { type EgressRule, formatRule, parseRule } from "./rule.ts";

/** The rule's text came from a sandbox's requests, so it counts only if it reads as a rule for one named host. */
function ruleOf({ type, decision, rule }: RunEvent): EgressRule | undefined {
  if (type !== "egress" || decision !== "deny" || typeof rule !== "string") return undefined;
  try {
    const parsed = parseRule(rule);
    return "host" in parsed && parsed.host.startsWith("*") ? undefined : parsed;
  } catch {
    return undefined;
  }
}

/**
 * The smallest addition to a policy that would have allowed what a run was refused, as YAML. Empty if there is none.
 * What a `deny` rule, a budget or an address class refused has no rule that would help, and is left out.
 */
export function suggestPolicy(events: Iterable<RunEvent>): string {
  const rules = new Map<string, EgressRule>();
  for (const event of events) {
    const rule = ruleOf(event);
    if (rule) rules.set(formatRule(rule), rule);
  }

  const plain = new Set<string>();
  const pathsByRest = new Map<string, { host: string; methods?: string[]; paths: string[] }>();
  for (const [text, rule] of rules) {
    if (!("paths" in rule) || !rule.paths) {
      plain.add(text);
      continue;
    }
    const host = formatRule(hostRuleFor({ host: rule.host, port: rule.port ?? 443 }));
    if (rules.has(host)) continue;
    const key = `${host} ${rule.methods}`;
    const merged = pathsByRest.get(key) ?? { host, methods: rule.methods, paths: [] };
    merged.paths.push(...rule.paths);
    pathsByRest.set(key, merged);
  }

  const list = (items: string[]) => `[${items.map(scalar).join(", ")}]`;
  const lines = [
    ...[...plain].map(scalar),
    ...[...pathsByRest.values()].map(({ host, methods, paths }) => {
      const fields = [`host: ${scalar(host)}`, methods && `methods: ${list(methods)}`, `paths: ${list(paths.sort())}`];
      return `{ ${fields.filter(Boolean).join(", ")} }`;
    }),
  ];
  return lines.length === 0
    ? ""
    : `egress:\n  allow:\n${lines
        .map((line) => `    - ${line}\n`)
        .sort()
        .join("")}`;
}

/** Bare only where YAML could not take it for a number, a keyword or a structure. */
function scalar(text: string): string {
  const bare = /^[a-z][\w.:/-]*\w$/i.test(text) && !/^(?:true|false|null|yes|no|on|off)$/i.test(text);
  return bare ? text : JSON.stringify(text);
}
