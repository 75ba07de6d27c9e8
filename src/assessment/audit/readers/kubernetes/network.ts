/** What NetworkPolicies leave open. They only ever add to one another. */
import type { Place, Workload } from "../../model.ts";
import type { Node } from "../../syntax/tree.ts";
import { append, type KubernetesObject, selects } from "./objects.ts";

export interface Allowance {
  at: Place;
  something?: boolean;
  anywhere?: Place;
  dns?: Place;
}

/** A block so wide that anyone can have an address in it. */
function isAnywhere(peer: Node): boolean {
  const [address = "", length = "128"] = peer.get("ipBlock", "cidr").text.split("/");
  const isPrivate = address.includes(":")
    ? /^f[cd]/i.test(address) && Number(length) >= 7
    : address.startsWith("10.") && length === "8";
  return !isPrivate && Number(length) <= (address.includes(":") ? 16 : 8);
}

export function allowanceOf(rules: Node): Allowance {
  const allowance: Allowance = { at: rules.at, something: rules.items.length > 0 };
  for (const rule of rules.items) {
    const [peers, ports] = [rule.get("to").items, rule.get("ports").items];
    const open = peers.length === 0 ? rule : peers.find(isAnywhere)?.get("ipBlock", "cidr");
    const isDns = (port: Node) => /^(53|853|dns(-tcp)?)$/.test(port.get("port").text) && !port.get("endPort").exists;
    if (!open) continue;
    if (ports.some(isDns)) allowance.dns ??= open.at;
    if (ports.length === 0 || !ports.every(isDns)) allowance.anywhere ??= open.at;
  }
  return allowance;
}

function sum(one: Allowance, other: Allowance): Allowance {
  return {
    at: one.at,
    something: one.something || other.something,
    anywhere: one.anywhere ?? other.anywhere,
    dns: one.dns ?? other.dns,
  };
}

export function applyAllowances(workload: Workload, allowances: Allowance[]): void {
  if (allowances.length === 0) return;
  const { at, something, anywhere, dns } = allowances.reduce(sum);
  workload.egress = anywhere ? { value: "open", at: anywhere } : { value: something ? "restricted" : "none", at };
  workload.openDns = dns;
}

const spelling = (node: Node): unknown =>
  node.isMap
    ? [...node.entries].map(([key, value]) => [key, spelling(value)])
    : (node.scalar ?? node.children.map(spelling));

interface Entry {
  selector: Node;
  allowance: Allowance;
}

/** Policies are filed under one label that they ask for, so that a pod meets only those that might select it. */
export class NetworkPolicies {
  readonly #bySelector = new Map<string, Entry>();
  readonly #byLabel = new Map<string, Entry[]>();

  add({ namespace, node }: KubernetesObject): void {
    const spec = node.get("spec");
    const types = spec.get("policyTypes").texts;
    // Calico has a kind of the same name, and another shape.
    if (!/^(networking\.k8s\.io|extensions)\//.test(node.get("apiVersion").text)) return;
    if (types.length > 0 ? !types.includes("Egress") : spec.get("egress").items.length === 0) return;
    const selector = spec.get("podSelector");
    const allowance = allowanceOf(spec.get("egress"));
    const scope = namespace || "default";
    const key = JSON.stringify([scope, spelling(selector)]);
    const same = this.#bySelector.get(key);
    if (same) {
      same.allowance = sum(same.allowance, allowance);
      return;
    }
    const entry = { selector, allowance };
    const drawers = [...selector.get("matchLabels").entries].map(([name, value]) => `${scope}/${name}=${value.text}`);
    const size = (drawer: string) => this.#byLabel.get(drawer)?.length ?? 0;
    this.#bySelector.set(key, entry);
    append(this.#byLabel, drawers.sort((one, other) => size(one) - size(other))[0] ?? `${scope}/`, entry);
  }

  selecting(namespace: string, labels: Map<string, string>): Allowance[] {
    return ["", ...[...labels].map(([name, value]) => `${name}=${value}`)]
      .flatMap((label) => this.#byLabel.get(`${namespace || "default"}/${label}`) ?? [])
      .flatMap(({ selector, allowance }) => (selects(selector, labels) ? allowance : []));
  }
}
