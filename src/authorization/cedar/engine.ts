/** Cedar itself, which is loaded on first use and shared by the runs of a process. */
import { createRequire } from "node:module";
import type * as Cedar from "@cedar-policy/cedar-wasm/nodejs";

export interface Engine {
  cedar: typeof Cedar;
  /** The ids of the policy sets that it has parsed. It never frees one. */
  parsed: Set<string>;
}

const MOST_PARSED = 256;
let current: Engine | undefined;

function load(): Engine {
  const require = createRequire(import.meta.url);
  const path = require.resolve("@cedar-policy/cedar-wasm/nodejs");
  const cedar = require(path);
  // The module is its WebAssembly instance, so only a new copy of it gives a new one.
  delete require.cache[path];
  return { cedar, parsed: new Set() };
}

/** An exception, such as from a policy nested too deep, corrupts the instance. Other runs must not inherit that. */
export function withCedar<Result>(use: (engine: Engine) => Result): Result {
  if (!current || current.parsed.size > MOST_PARSED) current = load();
  try {
    return use(current);
  } catch (error) {
    current = undefined;
    throw error;
  }
}
