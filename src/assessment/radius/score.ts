import { formatRule } from "../../policy/egress/index.ts";
import type { Granted } from "../../policy/granted.ts";
import { boundariesOf, inEngine, onHost } from "./boundaries.ts";
import { type OpenHosts, onceInjected, openHosts, whileLayersHold } from "./granted.ts";
import { sum } from "./points.ts";
import type { Case, Radius, StartedBy } from "./types.ts";

/** Public package registries, by a label of their names. */
const REGISTRY_HOST = /(?:^|\.)(?:npmjs|yarnpkg|pypi|pythonhosted|crates|rubygems|maven|golang|nuget|packagist)\.\w+$/;

export interface Setting {
  startedBy: StartedBy;
  /** The tenant of each other live run. */
  neighbours: string[];
}

/** Rules by which anyone's code can be installed, and so gets its own try at the boundaries. */
function unvetted(granted: Granted, hosts: OpenHosts): string[] {
  if (granted.isolation === "microvm") return [];
  const registries = granted.allow.filter(
    (rule) => "registry" in rule && (rule.allow?.some((name) => name.startsWith("*")) ?? true),
  );
  const direct = hosts.filter(({ rule }) => REGISTRY_HOST.test(rule.host)).map(({ name }) => name);
  return [...new Set([...registries.map(formatRule), ...direct])];
}

export function casesOf(granted: Granted, { startedBy, neighbours }: Setting): Case[] {
  const hosts = openHosts(granted);
  const { single, inner, outer } = boundariesOf(granted);
  const tries = unvetted(granted, hosts).length > 0 ? 2 : 1;
  const host = onHost(granted, startedBy, neighbours);
  const cases: Omit<Case, "score">[] = [
    {
      ...{
        id: "holds",
        title: "All layers hold",
        summary: "It has what the policy grants, and no other tenant is in reach.",
      },
      ...{ weight: 1, reach: whileLayersHold(granted, hosts) },
    },
    {
      ...{
        id: "injected",
        title: "The agent is injected",
        summary: "Every layer holds, and someone else uses the grants.",
      },
      ...{ weight: 1, reach: onceInjected(granted, hosts) },
    },
    {
      ...{ id: "inner", title: "The inner boundary falls", summary: inner.summary },
      ...{ weight: inner.weight * tries, reach: single ? host : inEngine() },
    },
    {
      ...{ id: "outer", title: "The outer one falls too", summary: outer.summary },
      ...{ weight: outer.weight * tries, reach: single ? [] : host },
    },
  ];
  return cases.map((one) => ({ ...one, score: one.weight * sum(one.reach.map(({ points }) => points)) }));
}

export const scoreOf = (cases: Case[]) => sum(cases.map(({ score }) => score));

export function flagsOf(granted: Granted): Radius["flags"] {
  const { isolation, emulated, secretVariables, cedar } = granted;
  const sources = unvetted(granted, openHosts(granted)).join(", ");
  const messages: Record<Radius["flags"][number]["id"], string | false> = {
    "unvetted-packages":
      sources && `it can install packages that nobody vetted (${sources}), and ${isolation} is weaker than a microVM`,
    "one-boundary": boundariesOf(granted).single && "one boundary stands between the workload and the host",
    emulated: emulated && "an emulated microVM is no security boundary, so only the confinement around it holds",
    "secret-inside": secretVariables.length > 0 && `env holds what looks like a secret: ${secretVariables.join(", ")}`,
    cedar: cedar.length > 0 && "Cedar rules are not analysed: what they forbid or permit is not in the lists",
  };
  return Object.entries(messages).flatMap(([id, message]) =>
    message ? [{ id: id as keyof typeof messages, message }] : [],
  );
}
