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
  openedBy,
  type Rules,
  undoneBy,
} from "../policy/egress/decide.ts";
import { type EgressPolicy, type EgressRule, formatRule, matches } from "../policy/egress/index.ts";
import type { Answer, Destination, HttpRequest } from "../policy/ports.ts";
import type { RegistryName } from "../policy/registries.ts";
import type { Download, Registry, RegistryEndpoint, Subject } from "./registries/types.ts";

/** A decision on a request, with what a registry preset made of it. */
export type Ruling = Decision & {
  fix?: string;
  about?: Subject & { registry: string };
  served?: { endpoint: RegistryEndpoint; verdict: Download | Answer };
};

/** A run's rules and registry presets, taken together. */
export class Access {
  readonly registries: readonly Registry[];
  readonly #endpoints: { registry: RegistryName; endpoint: RegistryEndpoint }[];
  #rules: Rules;

  private constructor(rules: Rules, registries: Registry[]) {
    this.registries = registries;
    this.#endpoints = registries.flatMap(({ name, endpoints }) =>
      endpoints.map((endpoint) => ({ registry: name, endpoint })),
    );
    this.#rules = this.#checked(rules);
  }

  static async create({ allow, ask, deny }: EgressPolicy): Promise<Access> {
    const presets = allow.filter((rule) => "registry" in rule);
    const registries =
      presets.length > 0 ? await (await import("./registries/index.ts")).resolveRegistries(presets) : [];
    return new Access({ allow: allow.filter(namesHost), ask, deny }, registries);
  }

  /** For a run that has started. */
  add(rule: EgressRule): void {
    if (!namesHost(rule)) {
      throw new CofferdamError(
        "policy",
        `${formatRule(rule)} needs settings that a sandbox is given only at its start`,
        {
          fix: `Start a run with --allow ${formatRule(rule)}; --continue RUN keeps this one's work`,
        },
      );
    }
    this.#rules = this.#checked({ ...this.#rules, allow: [...this.#rules.allow, rule] });
  }

  #checked(rules: Rules): Rules {
    checkTunnels(rules);
    for (const { registry, endpoint } of this.#endpoints) {
      const tunnel = [...rules.allow, ...rules.ask].find((rule) => "tcp" in rule && matches(rule, endpoint));
      if (tunnel) throw undoneBy(tunnel, { registry });
    }
    return rules;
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
      if (!("refused" in verdict)) {
        return { ...openedBy(this.#rules, { registry }, request), about, served: { endpoint, verdict } };
      }
      if (!refusal || verdict.package) refusal = { effect: "deny", reason: verdict.refused, fix: verdict.fix, about };
    }
    // Deny beats allow: a rule for the host does not bring back a package that a list refuses.
    if (refusal?.about?.package) return refusal;
    const decision = decideRequest(this.#rules, request);
    return decision.effect === "deny" ? (refusal ?? decision) : decision;
  }
}

function allowedByPreset(registry: string): Decision {
  return { effect: "allow", reason: `allowed by registry:${registry}` };
}
