/** Whether one egress rule lets through nothing that others do not. Where that cannot be shown, the answer is no. */
import { namesHost } from "../../policy/egress/decide.ts";
import { hostMatches } from "../../policy/egress/host.ts";
import { isRequestRule } from "../../policy/egress/match.ts";
import { pathSurelyMatches } from "../../policy/egress/path.ts";
import type { EgressRule, HostRule, TcpRule } from "../../policy/egress/rule.ts";
import type { RegistryRule } from "../../policy/registries.ts";

const portsOf = ({ port }: HostRule | TcpRule) => (port === undefined ? [80, 443] : [port]);

function pathWithin(inner: string, outer: string): boolean {
  if (inner === outer || outer === "/**") return true;
  const segments = inner.split("/");
  const firstStar = segments.findIndex((segment) => segment.includes("*"));
  if (firstStar < 0) return pathSurelyMatches(outer, inner);
  // Whatever follows the part without stars is covered only by a closing `**`.
  return outer.endsWith("/**") && pathSurelyMatches(outer, segments.slice(0, firstStar).join("/"));
}

function hostRuleWithin(rule: HostRule, outer: HostRule[]): boolean {
  // A star is no label, so a pattern lies within another exactly when it matches as a name would.
  const near = outer.filter(({ host }) => hostMatches(host, rule.host));
  // One request can name several methods, by an override, and a single rule must cover them all.
  const fitting = near.filter(({ methods }) => !methods || rule.methods?.every((method) => methods.includes(method)));
  return portsOf(rule).every((port) =>
    (rule.paths ?? [undefined]).every((path) =>
      fitting.some(
        (other) =>
          portsOf(other).includes(port) &&
          (!other.paths || (path !== undefined && other.paths.some((pattern) => pathWithin(path, pattern)))),
      ),
    ),
  );
}

function tunnelWithin(rule: TcpRule, outer: (HostRule | TcpRule)[]): boolean {
  const atPort = outer.filter((other) => portsOf(other).includes(rule.port));
  // A request rule shuts a wider tunnel for its host. A client must not open that by leaving the rule out.
  const inspected = atPort.some(
    (other) => isRequestRule(other) && (hostMatches(other.host, rule.host) || hostMatches(rule.host, other.host)),
  );
  return !inspected && atPort.some((other) => "tcp" in other && hostMatches(other.host, rule.host));
}

/** The address is the ceiling's, and so is every package that it denies. */
function registryWithin(rule: RegistryRule, outer: RegistryRule[]): RegistryRule[] {
  const same = outer.filter(({ registry }) => registry === rule.registry);
  const deny = [...same, rule].flatMap((each) => each.deny ?? []);
  return same
    .filter(({ allow }) => !allow || (rule.allow ?? []).every((name) => allow.includes(name)))
    .map((other) => ({ ...other, allow: rule.allow ?? other.allow, deny: deny.length > 0 ? deny : undefined }));
}

/** What `rule` comes to under `outer`. Empty if it reaches beyond them. */
export function within(rule: EgressRule, outer: EgressRule[]): EgressRule[] {
  if ("registry" in rule) {
    const registries = outer.filter((other) => "registry" in other);
    return registryWithin(rule, registries);
  }
  const hosts = outer.filter(namesHost);
  const inspected = hosts.filter((other) => !("tcp" in other));
  return ("tcp" in rule ? tunnelWithin(rule, hosts) : hostRuleWithin(rule, inspected)) ? [rule] : [];
}
