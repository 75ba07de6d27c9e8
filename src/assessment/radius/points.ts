/** The arithmetic of the radius. Each step is monotonic, so the whole is. docs/radius.md has the same figures. */
import { hostMatches } from "../../policy/egress/host.ts";
import type { HostRule, TcpRule } from "../../policy/egress/index.ts";
import type { Granted } from "../../policy/granted.ts";

export type Named = HostRule | TcpRule;
export const namesHost = (rule: Granted["allow"][number]): rule is Named => !("registry" in rule);

const ASKED = 0.25;
const SOME_PATHS = 0.5;
const FURTHER = 0.9;
/** Bytes that are relayed unread can be any of the five kinds of request, and more. */
const UNREAD = 2.5;
/** The last stands for every method that is not named here. */
const METHODS = [["GET", "HEAD", "OPTIONS"], ["POST"], ["PUT", "PATCH"], ["DELETE"], ["*"]];
const KNOWN = METHODS.flat();

export const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export interface Counted {
  group: string;
  points: number;
  /** How many things it stands for: `Infinity` for a wildcard. */
  count: number;
}

/**
 * In each group the widest thing counts in full, and each further one 10% less than the last. So all that a wildcard
 * could stand for, it outweighs. Gives each entry's share.
 */
export function diminish(entries: Counted[]): number[] {
  const ranks = new Map<string, number>();
  const shares = entries.map(() => 0);
  for (const [index, { group, points, count }] of [...entries.entries()].sort(([, a], [, b]) => b.points - a.points)) {
    const rank = ranks.get(group) ?? 0;
    ranks.set(group, rank + count);
    shares[index] = (points * (FURTHER ** rank - FURTHER ** (rank + count))) / (1 - FURTHER);
  }
  return shares;
}

const methodsOf = (rule: Named) => ("tcp" in rule ? undefined : rule.methods);
const pathsOf = (rule: Named) => ("tcp" in rule ? undefined : rule.paths);
const portsOf = ({ port }: Named) => (port === undefined ? [80, 443] : [port]);
const isBelow = (path: string, pattern: string) =>
  path === pattern || (pattern.endsWith("/**") && `${path}/`.startsWith(pattern.slice(0, -2)));

export function overlap(a: Named, b: Named): boolean {
  const hosts = hostMatches(a.host, b.host) || hostMatches(b.host, a.host);
  return hosts && portsOf(a).some((port) => portsOf(b).includes(port));
}

/** Whether a `deny` or `ask` rule surely takes in every path of the rule. In doubt it does not. */
function covers(outer: Named, rule: Named): boolean {
  if (!hostMatches(outer.host, rule.host) || (outer.port ?? rule.port) !== rule.port) return false;
  const patterns = pathsOf(outer);
  return !patterns || (pathsOf(rule) ?? ["/**"]).every((path) => patterns.some((pattern) => isBelow(path, pattern)));
}

/** For each kind of request, from 0 to 1: how much of it the rule lets through, and how much unasked. */
export interface Opening {
  open: number[];
  asks?: "all" | "some";
}

export function openingOf(rule: Named, { ask, deny }: Pick<Granted, "ask" | "deny">): Opening {
  const covering = (rules: Named[]) => rules.filter((outer) => covers(outer, rule));
  const [asking, denying] = [covering(ask), covering(deny)];
  const takes = (rules: Named[], method: string) => rules.some((outer) => methodsOf(outer)?.includes(method) ?? true);
  const factor = (method: string) => (takes(denying, method) ? 0 : takes(asking, method) ? ASKED : 1);
  const own = methodsOf(rule);
  const factors = METHODS.map((kind) =>
    (own?.filter((method) => kind.includes(KNOWN.includes(method) ? method : "*")) ?? kind).map(factor),
  );
  const all = factors.flat();
  const asks = all.includes(ASKED) ? (all.includes(1) ? "some" : "all") : undefined;
  return { open: factors.map((kind) => Math.max(0, ...kind) * (pathsOf(rule) ? SOME_PATHS : 1)), asks };
}

/**
 * Each rule's share, where a host that is open to every request counts 1. Rules for one host and port count together
 * as the widest of them for each kind of request, so that splitting or merging rules changes nothing.
 */
export function shareHosts(rules: { rule: Named; open: number[] }[]): number[] {
  const places = new Map<string, Counted & { open: number[]; own: number }>();
  const members = rules.map(({ rule, open: requests }) => {
    const { host } = rule;
    const key = `${host}:${portsOf(rule).some((port) => port === 80 || port === 443) ? "" : rule.port}`;
    const labels = host.split(".");
    const count = labels[0] === "*" ? Infinity : 1;
    const place = places.get(key) ?? { group: labels.slice(-2).join("."), count, points: 0, open: [], own: 0 };
    places.set(key, place);
    const open = [...requests, "tcp" in rule ? UNREAD * Math.min(...requests) : 0];
    place.open = open.map((value, kind) => Math.max(value, place.open[kind] ?? 0));
    place.own += sum(open);
    // A wildcard such as *.com stands for whole domains.
    place.points = (sum(place.open) / METHODS.length) * (place.group.startsWith("*") ? 100 : 1);
    return { place, own: sum(open) };
  });
  const shares = diminish([...places.values()]);
  const byPlace = new Map([...places.values()].map((place, index) => [place, shares[index] ?? 0]));
  return members.map(({ place, own }) => own && ((byPlace.get(place) ?? 0) * own) / place.own);
}
