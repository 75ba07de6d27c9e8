/** What rules on statements and pushes make of a `tcp://` connection. */
import type { ShortRule } from "../../policy/authorization/index.ts";
import { postgresOf } from "../../policy/credentials/index.ts";
import { matches } from "../../policy/egress/index.ts";
import type { Destination } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { isAt } from "./match.ts";

const USUAL_PORTS = { sql: [5432], push: [22, 9418] };

/** Whether the gateway reads each statement on connections to here. */
export function isGatedDatabase({ credentials }: Policy, destination: Destination): boolean {
  return Object.values(credentials).some(
    (credential) =>
      postgresOf(credential) && credential.hosts.some((rule) => "tcp" in rule && matches(rule, destination)),
  );
}

/** Whether the gateway lets only git's commands through here, and so sees each push. */
function isGatedSsh({ credentials }: Policy, destination: Destination): boolean {
  const keys = Object.values(credentials).filter(
    ({ ssh, hosts }) => ssh && hosts.some((rule) => matches(rule, destination)),
  );
  return keys.length > 0 && keys.every(({ ssh }) => ssh?.commands !== "any");
}

/**
 * Whether bytes that are relayed unread get around a rule that refuses. They do at a host that it names and on its
 * protocol's usual ports. Elsewhere the protocol is not known, so they only may.
 */
export function getsAround(policy: Policy, rule: ShortRule, destination: Destination): "does" | "may" | undefined {
  if (!("sql" in rule || "push" in rule) || !isAt(rule.host, destination)) return undefined;
  if (isGatedDatabase(policy, destination) || isGatedSsh(policy, destination)) return undefined;
  const { sql, push } = USUAL_PORTS;
  const [own, other] = "sql" in rule ? [sql, push] : [push, sql];
  if (!rule.host?.port && other.includes(destination.port)) return undefined;
  return rule.host || own.includes(destination.port) ? "does" : "may";
}
