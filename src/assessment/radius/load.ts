/** Policies that are only measured. Nothing is granted, so a file needs no trust and a preset's key need not be set. */
import { combine } from "../../policy/combine.ts";
import { expandPath, flagsLayer, locateInObject, toLayer } from "../../policy/layer.ts";
import { discover, parsePolicyFile, readPolicyFile } from "../../policy/source.ts";
import type { Policy, PolicyInput } from "../../policy/types.ts";

export function inspectObject(input: PolicyInput | Policy): Policy {
  return "seeds" in input ? input : combine([toLayer(input, process.cwd(), locateInObject)]);
}

/** By default the policy file in the current directory, or else the defaults. */
export async function inspectFile(file?: string): Promise<Policy> {
  const found = file === undefined;
  const source = found ? discover(process.cwd()) : expandPath(file, process.cwd());
  const layer = source === undefined ? flagsLayer({}) : (await readPolicyFile(source, { found })).layer;
  return { ...combine([layer]), source };
}

/** Its paths are relative to the current directory. */
export async function inspectText(name: string, text: string): Promise<Policy> {
  return combine([(await parsePolicyFile(name, text, process.cwd())).layer]);
}
