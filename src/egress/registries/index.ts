import { existsSync } from "node:fs";
import { CofferdamError } from "../../errors.ts";
import type { RegistryName, RegistryRule } from "../../policy/registries.ts";
import { endpointsOf } from "./endpoint.ts";
import { packageFilter } from "./filter.ts";
import type { Preset } from "./preset.ts";
import type { Registry } from "./types.ts";

const PRESETS: Record<RegistryName, () => Promise<{ preset: Preset }>> = {
  npm: () => import("./npm.ts"),
  pypi: () => import("./pypi.ts"),
  crates: () => import("./crates.ts"),
  go: () => import("./go.ts"),
  maven: () => import("./maven.ts"),
  apt: () => import("./apt.ts"),
};

/** One registry for each ecosystem that the rules name. Give all of a run's rules at once: their lists are merged. */
export function resolveRegistries(rules: RegistryRule[]): Promise<Registry[]> {
  const names = new Set(rules.map((rule) => rule.registry));
  return Promise.all(
    [...names].map(async (name) => {
      const own = rules.filter((rule) => rule.registry === name);
      const [url, other] = new Set(own.flatMap((rule) => rule.url ?? []));
      if (other) {
        throw new CofferdamError("policy", `two rules give the ${name} registry different addresses`, {
          fix: `Keep one of ${url} and ${other}.`,
        });
      }
      const { preset } = await PRESETS[name]();
      const { sources, setup, hostPaths } = await preset.resolve(url);
      const endpoints = endpointsOf(name, sources, packageFilter(own, preset));
      return { name, endpoints, setup, hostPaths: hostPaths.filter((path) => existsSync(path)) };
    }),
  );
}
