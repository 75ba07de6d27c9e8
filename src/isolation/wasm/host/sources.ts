/** Finds what `js` runs: the command line's program, and the modules that it imports. */
import { readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { pathToFileURL } from "node:url";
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

/** QuickJS leaves `import.meta` empty. This adds no line, so that errors name the right one. */
export function withMeta(filename: string, source: string): string {
  if (!source.includes("import.meta")) return source;
  const meta = JSON.stringify({ url: pathToFileURL(filename), filename, dirname: dirname(filename) });
  return `Object.assign(import.meta, ${meta});${source.replace(/^#!/, "//")}`;
}

/** The host's stack would mean nothing to the program. */
function notFound(specifier: string, reason: string): Error {
  return Object.assign(new Error(`cannot find the module "${specifier}": ${reason}`), { stack: "" });
}

/** `exportsOf` gives the names in a built-in module, or nothing if there is none such. */
export function moduleLoader(exportsOf: (name: string) => string[] | undefined) {
  return {
    normalize(base: string, specifier: string): string {
      if (!/^\.{0,2}\//.test(specifier)) return specifier.replace(/^node:/, "");
      const path = resolve(dirname(base), specifier);
      if (statSync(path, { throwIfNoEntry: false })?.isFile()) return realpathSync(path);
      throw notFound(specifier, `there is no file ${path}`);
    },
    load(name: string): string {
      if (name.startsWith("/")) {
        const text = decoder.decode(readFileSync(name));
        return name.endsWith(".json") ? `export default JSON.parse(${JSON.stringify(text)});` : withMeta(name, text);
      }
      const names = exportsOf(name);
      if (!names) throw notFound(name, 'import a file by its path, as in "./lib.js"');
      return `const all = require(${JSON.stringify(name)}); export default all; export const { ${names} } = all;`;
    },
  };
}
