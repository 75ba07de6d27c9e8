import type { RegistryRule } from "../../policy/registries.ts";
import type { PackageFilter } from "./endpoint.ts";
import type { Preset } from "./preset.ts";

/** Whether `name` fits `pattern`, where `*` is any text. It never backtracks, since the sandbox chooses the name. */
export function fits(pattern: string, name: string): boolean {
  const [first = "", ...parts] = pattern.split("*");
  const last = parts.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let position = first.length;
  for (const part of parts) {
    const found = name.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return name.length - last.length >= position && name.endsWith(last);
}

/** A package passes when some rule allows it and none denies it. */
export function packageFilter(rules: RegistryRule[], preset: Preset): PackageFilter {
  const covers = (pattern: string, name: string) => {
    const [wanted = "", given = ""] = [pattern, name].map((text) => preset.normalise?.(text) ?? text);
    return fits(wanted, given) || (preset.nested === true && fits(`${wanted}/*`, given));
  };
  return (name) => {
    // A server that ignores letter case would hand out a denied package under another spelling.
    const denied = rules.flatMap((rule) => rule.deny ?? []).find((it) => covers(it.toLowerCase(), name.toLowerCase()));
    if (denied) return `the package ${name} is denied by "${denied}"`;
    const allowed = rules.some((rule) => rule.allow?.some((pattern) => covers(pattern, name)) ?? true);
    return allowed ? undefined : `the package ${name} is not among those allowed`;
  };
}
