import { CofferdamError } from "../../errors.ts";
import type { RegistryRule } from "../../policy/registries.ts";
import type { Registry } from "./types.ts";

export type { Download, Registry, RegistryEndpoint, Subject, Verdict } from "./types.ts";

/** One registry for each ecosystem that the rules name. Give all of a run's rules at once: their lists are merged. */
export async function resolveRegistries(rules: RegistryRule[]): Promise<Registry[]> {
  return rules.map((rule) => {
    throw new CofferdamError("egress", `there is no preset for ${rule.registry}`);
  });
}
