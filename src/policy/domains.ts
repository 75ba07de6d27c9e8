/** Trust domains: named sets of credentials and hosts, some of which must never be within one run's reach. */
import * as z from "zod/mini";
import { CofferdamError } from "../errors.ts";
import { hostMatches, typedHost } from "./egress/host.ts";
import { type EgressRule, formatRule, type HostRule, parseRule } from "./egress/index.ts";
import { parsed } from "./fields.ts";
import type { Destination } from "./ports.ts";
import { type KeyPath, type Problem, suggest } from "./problems.ts";
import type { Policy } from "./types.ts";

/** Every host that no domain names: the open web. */
const ELSEWHERE = "*";

const member = parsed(z.string(), (text): EgressRule | typeof ELSEWHERE => {
  const rule = text.trim() === ELSEWHERE ? ELSEWHERE : parseRule(text);
  if (rule === ELSEWHERE || !("methods" in rule || "paths" in rule)) return rule;
  throw new CofferdamError("policy", "a domain holds whole hosts", { fix: "Leave out the methods and paths" });
});

const domain = z
  .strictObject({
    credentials: z._default(z.array(z.string().check(z.regex(/^[A-Za-z_]\w*$/, "expected a credential's name"))), []),
    hosts: z._default(z.array(member), []),
    apart: z._default(z.array(z.string()), []),
  })
  .check(
    z.refine(({ credentials, hosts }) => credentials.length + hosts.length > 0, "is empty\nList credentials or hosts."),
  );

const fields = z
  .record(z.string().check(z.regex(/^[A-Za-z\d][\w.-]{0,62}$/, "expected a name such as production")), domain)
  .check((context) => {
    for (const [name, { apart }] of Object.entries(context.value)) {
      const others = Object.keys(context.value).filter((other) => other !== name);
      for (const [index, other] of apart.entries()) {
        if (others.includes(other)) continue;
        const message = `names no other domain\n${others.length > 0 ? suggest(other, others) : "Define it."}`;
        context.issues.push({ code: "custom", path: [name, "apart", index], message, input: other });
      }
    }
  });

/** The value of a policy's `domains` key. */
export const domainsSchema = z.prefault(fields, {});
export type DomainsInput = z.input<typeof fields>;
export type DomainsPolicy = z.output<typeof domainsSchema>;

type Subject = Pick<Policy, "domains" | "egress" | "credentials">;

/** What a run gains after its policy was loaded. */
export interface Further {
  /** From `cofferdam allow`. */
  rules?: EgressRule[];
  /** Where the user's own settings put each registry. */
  registries?: readonly { name: string; endpoints: (Destination & { upstream: Destination })[] }[];
}

/** One thing that puts a domain within reach. */
export interface Touch {
  domain: string;
  /** Such as `the credential DB`. */
  by: string;
  path: KeyPath;
  /** It is in the domain only because no domain names it. */
  unnamed?: boolean;
}

const includes = (outer: string, inner: string) => outer === inner || hostMatches(outer, inner);
const onPort = (rule: HostRule, port: number) => (rule.port ?? port) === port;
const hostsAmong = (members: (EgressRule | typeof ELSEWHERE)[]) =>
  members.filter((one) => one !== ELSEWHERE && "host" in one) as HostRule[];

/** The domains that name some host of this pattern, and whether one of them names them all. */
function namers({ domains, egress }: Subject, { host, port }: Destination): { names: string[]; whole: boolean } {
  const denied = hostsAmong(egress.deny).filter((rule) => !rule.methods && !rule.paths && onPort(rule, port));
  const open = (pattern: string) => !denied.some((rule) => includes(rule.host, pattern));
  if (!open(host)) return { names: [], whole: true };
  const found = Object.entries(domains).flatMap(([name, { hosts }]) =>
    hostsAmong(hosts)
      .filter((rule) => onPort(rule, port))
      .map((rule) => ({ name, whole: includes(rule.host, host), part: includes(host, rule.host) && open(rule.host) })),
  );
  const names = found.filter(({ whole, part }) => whole || part).map(({ name }) => name);
  return { names, whole: found.some(({ whole }) => whole) };
}

function addressesOf(rule: EgressRule, { registries = [] }: Further): Destination[] {
  if (!("registry" in rule)) return (rule.port ? [rule.port] : [443, 80]).map((port) => ({ host: rule.host, port }));
  const resolved = registries
    .filter(({ name }) => name === rule.registry)
    .flatMap(({ endpoints }) => endpoints.flatMap((endpoint) => [endpoint, endpoint.upstream]));
  if (!rule.url) return resolved;
  const { hostname, port, protocol } = new URL(rule.url);
  return [
    ...resolved,
    { host: typedHost(hostname) ?? hostname, port: Number(port) || (protocol === "http:" ? 80 : 443) },
  ];
}

function touchesOfRule(policy: Subject, rule: EgressRule, path: KeyPath, further: Further): Touch[] {
  const having = (test: (member: EgressRule | typeof ELSEWHERE) => boolean) =>
    Object.keys(policy.domains).filter((name) => policy.domains[name]?.hosts.some(test));
  const by = `the rule ${formatRule(rule)}`;
  const found = addressesOf(rule, further).map((address) => namers(policy, address));
  const listing = "registry" in rule ? having((one) => one !== ELSEWHERE && formatRule(one) === formatRule(rule)) : [];
  // A registry that no domain lists serves what anyone has published, wherever its mirror stands.
  const unnamed = "registry" in rule ? listing.length === 0 : found.some(({ whole }) => !whole);
  return [
    ...[...new Set([...listing, ...found.flatMap(({ names }) => names)])].map((domain) => ({ domain, by, path })),
    ...(unnamed ? having((one) => one === ELSEWHERE) : []).map((domain) => ({ domain, by, path, unnamed })),
  ];
}

/** A rule that asks counts, since one answer opens it. So does a credential that no rule lets out yet. */
export function touchesOf(policy: Subject, further: Further = {}): Touch[] {
  const { domains, egress, credentials } = policy;
  if (Object.keys(domains).length === 0) return [];
  const held = Object.keys(credentials).flatMap((name) =>
    Object.entries(domains)
      .filter(([, domain]) => domain.credentials.some((listed) => listed.toLowerCase() === name.toLowerCase()))
      .map(([domain]) => ({ domain, by: `the credential ${name}`, path: ["credentials", name] })),
  );
  const lists: [string, EgressRule[]][] = [
    ["allow", [...egress.allow, ...(further.rules ?? [])]],
    ["ask", egress.ask],
  ];
  const reached = lists.flatMap(([key, rules]) =>
    rules.flatMap((rule, index) => touchesOfRule(policy, rule, ["egress", key, index], further)),
  );
  return [...held, ...reached];
}

/** A problem for each pair of domains that is declared apart and within reach. */
export function* joinedDomains(policy: Subject, further?: Further): Generator<Required<Problem>> {
  const touches = touchesOf(policy, further);
  const seen = new Set<string>();
  for (const [name, { apart }] of Object.entries(policy.domains)) {
    for (const [index, other] of apart.entries()) {
      const [one, two] = [name, other].map((domain) => touches.find((touch) => touch.domain === domain));
      if (!one || !two || seen.has(`${other} ${name}`)) continue;
      seen.add(`${name} ${other}`);
      const how = [one, two].map(
        ({ by, domain, unnamed }) => `${by} reaches ${domain}${unnamed ? ", which has all that no domain names" : ""}`,
      );
      const naming = one.unnamed || two.unnamed ? ", or name the host in the domain where it belongs" : "";
      yield {
        path: ["domains", name, "apart", index],
        message: `${name} and ${other} must stay apart, and this would join them`,
        fix: [...how, `Use a run for each${naming}.`].join("\n"),
      };
    }
  }
}

/** For what is known only after loading. */
export function requireApart(policy: Subject, further: Further): void {
  const [problem] = joinedDomains(policy, further);
  if (problem) throw new CofferdamError("policy", problem.message, { fix: problem.fix.split("\n") });
}

export function describeDomains(domains: DomainsPolicy): string[] {
  return Object.entries(domains).map(([name, { credentials, hosts, apart }]) => {
    const members = [...credentials, ...hosts.map((one) => (one === ELSEWHERE ? "every other host" : formatRule(one)))];
    return `${name}: ${members.join(", ")}${apart.length > 0 ? `; apart from ${apart.join(", ")}` : ""}`;
  });
}
