/** Finds what a run's start would refuse in a policy, and what in it may not do what its author thinks. */
import { readCedar } from "../../authorization/cedar/files.ts";
import { getsAround } from "../../authorization/rules/tunnels.ts";
import { formatShortRule, isShortRule } from "../../policy/authorization/index.ts";
import { touchesOf } from "../../policy/domains.ts";
import { formatRule } from "../../policy/egress/index.ts";
import { nearest } from "../../policy/problems.ts";
import type { Policy } from "../../policy/types.ts";
import { Judge } from "./judge.ts";

export interface PolicyCheck {
  /** How many of each kind there are. */
  rules: { egress: number; short: number; cedar: number };
  /** The domains that are within its reach. */
  domains: string[];
  warnings: string[];
}

function* unenforced(policy: Policy): Generator<string> {
  const { authorization, egress } = policy;
  for (const tunnel of [...egress.allow, ...egress.ask].filter((rule) => "tcp" in rule)) {
    const rule = [...authorization.deny, ...authorization.ask].find((one) => getsAround(policy, one, tunnel));
    if (!rule) continue;
    const outcome = getsAround(policy, rule, tunnel) === "does" ? "covers every connection" : "does not hold";
    yield `${formatShortRule(rule)} ${outcome} under ${formatRule(tunnel)}, where the gateway reads neither statements nor pushes`;
  }
}

function* halfMarked({ authorization }: Policy): Generator<string> {
  const { untrusted, sensitive, contained, cedar } = authorization;
  if (untrusted.length > 0 && sensitive.length > 0) {
    if (contained.some((rule) => !isShortRule(rule))) return;
    yield "no host is contained, so once the run has read both kinds of source, each request to its model asks too";
  } else if (untrusted.length + sensitive.length > 0 && cedar.length === 0) {
    yield `no source is marked ${untrusted.length > 0 ? "sensitive" : "untrusted"}, so reading the others holds nothing`;
  }
}

function* looseDomains({ domains, credentials }: Policy): Generator<string> {
  const bound = Object.keys(credentials);
  for (const [name, domain] of Object.entries(domains)) {
    for (const listed of domain.credentials) {
      if (bound.some((one) => one.toLowerCase() === listed.toLowerCase())) continue;
      const meant = bound.length > 0 && nearest(listed, bound);
      yield `domains.${name} lists the credential ${listed}, which is not bound${meant ? `; ${meant} is` : ""}`;
    }
  }
  if (Object.keys(domains).length > 0 && Object.values(domains).every(({ apart }) => apart.length === 0)) {
    yield "no domain is declared apart from another, so none is kept from anything";
  }
}

/** @throws CofferdamError for what a run's start would refuse. */
export async function checkPolicy(policy: Policy): Promise<PolicyCheck> {
  const { authorization, egress } = policy;
  const { access } = await Judge.create(policy, "checked");
  const cedar = readCedar(authorization.cedar);
  const count = ({ allow, ask, deny }: Record<"allow" | "ask" | "deny", unknown[]>) =>
    allow.length + ask.length + deny.length;
  return {
    rules: { egress: count(egress), short: count(authorization), cedar: cedar.length },
    domains: [...new Set(touchesOf(policy, { registries: access.registries }).map(({ domain }) => domain))],
    warnings: [
      ...cedar.flatMap(({ warnings }) => warnings),
      ...unenforced(policy),
      ...halfMarked(policy),
      ...looseDomains(policy),
    ],
  };
}
