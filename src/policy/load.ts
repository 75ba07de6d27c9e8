/** The two ways to a `Policy`: from an object, and from a file with flags. */
import { combine, locateIn } from "./combine.ts";
import { expandPath, flagsLayer, type Layer, locateInObject, toLayer } from "./layer.ts";
import { PRESETS } from "./presets.ts";
import { policyError } from "./problems.ts";
import { discover, readPolicyFile } from "./source.ts";
import type { Policy, PolicyFlags, PolicyInput } from "./types.ts";

/** Known by identity, so that no mere look-alike can skip the checks. */
const resolved = new WeakSet<object>();

/** The broker would notice too, but could not offer the login. */
function requirePresetKey(layers: [Layer, ...Layer[]]): void {
  const name = layers.findLast(({ settings }) => settings.preset)?.settings.preset;
  const own = layers[0].settings.credentials ?? {};
  for (const [variable, { from }] of Object.entries(name ? PRESETS[name].credentials : {})) {
    const key = typeof from === "string" && from.startsWith("env:") && from.slice("env:".length);
    if (!key || process.env[key] || own[variable]) continue;
    const fix = `Export your API key as ${key}, or use the CLI's own login: --preset ${name}:login`;
    throw policyError(locateIn(layers), { path: ["preset"], message: `${key} is not set`, fix });
  }
}

function finish(layers: [Layer, ...Layer[]], source?: string): Policy {
  const policy = { ...combine(layers), source };
  requirePresetKey(layers);
  resolved.add(policy);
  return policy;
}

/**
 * Checks a policy and applies its defaults. Its paths are relative to `baseDirectory`. A policy that has been resolved
 * already comes back as it is.
 *
 * @throws CofferdamError with the code `policy`, naming each faulty key and its fix.
 */
export function resolvePolicy(input: PolicyInput | Policy = {}, baseDirectory = process.cwd()): Policy {
  return resolved.has(input) ? (input as Policy) : finish([toLayer(input, baseDirectory, locateInObject)]);
}

/** A checked policy that names an image, with its workload as that image's root, and no decoy that a build could save. */
export function asRoot(policy: Policy): Policy {
  const changed = { ...resolvePolicy(policy), root: true, tripwires: { ...policy.tripwires, decoys: false as const } };
  resolved.add(changed);
  return changed;
}

/**
 * Loads the policy that `cofferdam run` would use: `file`, or else a trusted `cofferdam.yaml` in the workspace, or
 * else the defaults, with `flags` over it.
 *
 * @example
 * await using box = await Sandbox.create(await loadPolicy({ file: "agents/fixer.yaml" }));
 */
export async function loadPolicy({ file, flags = {} }: { file?: string; flags?: PolicyFlags } = {}): Promise<Policy> {
  const overrides = flagsLayer(flags);
  const found = await findPolicyFile(file, overrides.settings.workspace?.path);
  return found ? finish([found.layer, overrides], found.path) : finish([overrides]);
}

/** @internal `file`, or else a trusted one in the workspace. */
export async function findPolicyFile(file: string | undefined, workspace = process.cwd()) {
  const found = file === undefined;
  const path = found ? discover(workspace) : expandPath(file, process.cwd());
  if (path === undefined) return undefined;
  const policyFile = await readPolicyFile(path, { found });
  if (found) (await import("./trust.ts")).requireTrust(policyFile);
  return policyFile;
}
