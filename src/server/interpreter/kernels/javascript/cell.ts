/** Runs a cell's code in the kernel's own global scope. */
import { join } from "node:path";
import { constants, runInThisContext } from "node:vm";
import { transform } from "sucrase";
import { GATE, type Import, rewrite } from "./rewrite.ts";

const SHADOWS = "__cofferdamShadows";
const declared = new Set<string>();
/** A cell's `const URL` must not become every library's. */
const shadows: Record<string, unknown> = Object.create(null);
Object.defineProperty(globalThis, SHADOWS, { value: shadows });

/** `import()` resolves from the directory of a script's name, if that is a path, and otherwise from the current one. */
function run(script: string, filename: string) {
  const importModuleDynamically = constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  return runInThisContext(script, { filename, breakOnSigint: true, displayErrors: false, importModuleDynamically });
}

function declare(names: string[]): void {
  for (const name of names) {
    if (declared.has(name)) continue;
    if (name in globalThis) shadows[name] = undefined;
    else runInThisContext(`let ${name};`);
    declared.add(name);
  }
}

/** `with` slows every look-up, so it is there only once a name needs it. */
const scoped = (script: string) => (Object.keys(shadows).length > 0 ? `with (${SHADOWS}) ${script}` : script);

async function load({ source, attributes, names }: Import): Promise<void> {
  const request = `import(${JSON.stringify(source)}, { with: ${JSON.stringify(attributes)} })`;
  const module = await run(request, join(process.cwd(), "cell"));
  for (const [local, exported] of names) {
    if (exported !== "*" && !(exported in module)) {
      throw new SyntaxError(`The requested module '${source}' does not provide an export named '${exported}'`);
    }
    runInThisContext(scoped(`(function () { ${local} = arguments[0]; })`))(
      exported === "*" ? module : module[exported],
    );
  }
}

/** Gives the last expression's value in an array. Once `signal` aborts, the cell stops at its next top-level `await`. */
export async function evaluate(code: string, name: string, isTyped: boolean, signal: AbortSignal): Promise<unknown[]> {
  const options = { transforms: ["typescript" as const], disableESTransforms: true, keepUnusedImports: true };
  const { names, imports, functions, body } = rewrite(isTyped ? transform(code, options).code : code);
  const stall = () => (signal.aborted ? new Promise(() => {}) : undefined);
  const gate = (value: unknown) => Promise.resolve(value).finally(stall);
  declare(names);
  if (functions.trim()) run(scoped(`(() => {${functions}\n})()`), name);
  for (const each of imports) await gate(load(each));
  Object.defineProperty(globalThis, GATE, { value: gate, configurable: true });
  return (await run(scoped(`(async (${GATE}) => {${body}\n})(${GATE})`), name)) ?? [];
}
