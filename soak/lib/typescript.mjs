// A module hook, by which the soak uses the tests' servers on a Node that cannot read types.
import { readFileSync } from "node:fs";
import { transform } from "sucrase";

export function load(url, context, next) {
  if (!url.endsWith(".ts")) return next(url, context);
  const options = { transforms: ["typescript"], disableESTransforms: true };
  return { format: "module", source: transform(readFileSync(new URL(url), "utf8"), options).code, shortCircuit: true };
}
