import { CofferdamError } from "../errors.ts";
import {
  checkTunnels,
  type Decision,
  decideDestination,
  decideName,
  decideRequest,
  decideTunnel,
  findDenial,
  namesHost,
  type Rules,
} from "../policy/egress/decide.ts";
import { type EgressPolicy, type EgressRule, formatRule, matches } from "../policy/egress/index.ts";
import type { Answer, Destination, HttpRequest } from "../policy/ports.ts";
import type { RegistryRule } from "../policy/registries.ts";
import type { Download, Registry, RegistryEndpoint, Subject } from "./registries/types.ts";

/** A decision on a request, with what a registry preset made of it. */
export type Ruling = Decision & {
  fix?: string;
  about?: Subject & { registry: string };
  served?: { endpoint: RegistryEndpoint; verdict: Download | Answer };
};

/** A run's rules and registry presets, taken together. */
export class Access {
  #rules: Rules;
  #registryRules: RegistryRule[] = [];
  #registries: Registry[] = [];
  #endpoints: { registry: string; endpoint: RegistryEndpoint }[] = [];

  constructor(deny: EgressPolicy["deny"]) {
    this.#rules = { allow: [], deny };
  }

  get registries(): readonly Registry[] {
    return this.#registries;
  }

  /** Adds all of the rules or none. `prepare` sees each endpoint before any request can. One call at a time. */
  async add(added: EgressRule[], prepare: (endpoint: RegistryEndpoint) => void): Promise<void> {
    const rules = { allow: [...this.#rules.allow, ...added.filter(namesHost)], deny: this.#rules.deny };
    checkTunnels(rules);
    const registryRules = [...this.#registryRules, ...added.filter((rule) => "registry" in rule)];
    let registries = this.#registries;
    if (registryRules.length > this.#registryRules.length) {
      const { resolveRegistries } = await import("./registries/index.ts");
      registries = await resolveRegistries(registryRules);
    }
    const endpoints = registries.flatMap(({ name, endpoints }) =>
      endpoints.map((endpoint) => ({ registry: name, endpoint })),
    );
    for (const { registry, endpoint } of endpoints) {
      const tunnel = rules.allow.find((rule) => "tcp" in rule && matches(rule, endpoint));
      if (tunnel) {
        throw new CofferdamError("policy", `${formatRule(tunnel)} would let requests get around registry:${registry}`, {
          fix: "Bytes under a tcp:// rule are relayed unread. Remove one of the two rules",
        });
      }
      prepare(endpoint);
    }
    this.#rules = rules;
    this.#registryRules = registryRules;
    this.#registries = registries;
    this.#endpoints = endpoints;
  }

  #endpointsAt({ host, port }: Destination) {
    return this.#endpoints.filter(({ endpoint }) => endpoint.host === host && endpoint.port === port);
  }

  decideName(host: string): Decision {
    const preset = this.#endpoints.find(({ endpoint }) => endpoint.host === host && !findDenial(this.#rules, endpoint));
    return preset ? allowedByPreset(preset.registry) : decideName(this.#rules, host);
  }

  decideTunnel(destination: Destination): Decision {
    const [preset] = this.#endpointsAt(destination);
    if (!preset) return decideTunnel(this.#rules, destination);
    return { effect: "deny", reason: `the rule registry:${preset.registry} needs every request here inspected` };
  }

  decideDestination(destination: Destination): Decision {
    const [preset] = this.#endpointsAt(destination);
    if (!preset) return decideDestination(this.#rules, destination);
    return findDenial(this.#rules, destination) ?? allowedByPreset(preset.registry);
  }

  decideRequest(request: HttpRequest): Ruling {
    const presets = this.#endpointsAt(request);
    const denial = presets.length > 0 && findDenial(this.#rules, request);
    if (denial) return denial;
    let refusal: Ruling | undefined;
    for (const { registry, endpoint } of presets) {
      const verdict = endpoint.judge(request);
      const about = { registry, package: verdict.package, version: verdict.version };
      if (!("refused" in verdict)) return { ...allowedByPreset(registry), about, served: { endpoint, verdict } };
      if (!refusal || verdict.package) refusal = { effect: "deny", reason: verdict.refused, fix: verdict.fix, about };
    }
    // Deny beats allow: a rule for the host does not bring back a package that a list refuses.
    if (refusal?.about?.package) return refusal;
    const decision = decideRequest(this.#rules, request);
    return decision.effect === "allow" ? decision : (refusal ?? decision);
  }
}

function allowedByPreset(registry: string): Decision {
  return { effect: "allow", reason: `allowed by registry:${registry}` };
}
