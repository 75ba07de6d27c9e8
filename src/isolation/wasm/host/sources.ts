/** Finds what `js` runs: the command line's program, and the modules that it imports. */
import { readFileSync, realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { Failure, type Job, unreadable } from "./job.ts";

export interface Program {
  name: string;
  source: string;
  /** As Node would give them. */
  argv: string[];
}

const USAGE = "js FILE [ARG]..., js -e CODE [ARG]..., or js - for standard input";
const decoder = new TextDecoder();

export function readProgram(job: Job): Program {
  const [, first = "-", ...rest] = job.argv;
  const inline = resolve("[eval]");
  if (first === "-e" || first === "--eval") {
    const [source, ...args] = rest;
    if (source !== undefined) return { name: inline, source, argv: ["js", ...args] };
    throw new Failure(2, `js: ${first} needs the code\n  Usage: ${USAGE}`);
  }
  if (first === "-") {
    const chunks: Buffer[] = [];
    for (let chunk = job.read(); chunk.length > 0; chunk = job.read()) chunks.push(chunk);
    return { name: inline, source: decoder.decode(Buffer.concat(chunks)), argv: ["js", "-", ...rest] };
  }
  if (first.startsWith("-")) throw new Failure(2, `js: there is no option ${first}\n  Usage: ${USAGE}`);
  try {
    const name = realpathSync(first);
    return { name, source: decoder.decode(readFileSync(name)), argv: ["js", name, ...rest] };
  } catch (error) {
    throw unreadable(first, error);
  }
}

/** `exportsOf` gives the names in a built-in module, or nothing if there is none such. */
export function moduleLoader(exportsOf: (name: string) => string[] | undefined) {
  return {
    normalize(base: string, specifier: string): string {
      if (!/^\.{0,2}\//.test(specifier)) return specifier.replace(/^node:/, "");
      return realpathSync(resolve(dirname(base), specifier));
    },
    load(name: string): string {
      if (name.startsWith("/")) {
        const text = decoder.decode(readFileSync(name));
        return name.endsWith(".json") ? `export default JSON.parse(${JSON.stringify(text)});` : text;
      }
      const names = exportsOf(name);
      if (!names) throw new Error(`cannot find the module "${name}": import a file by its path, as in "./lib.js"`);
      return `const all = require(${JSON.stringify(name)}); export default all; export const { ${names} } = all;`;
    },
  };
}
