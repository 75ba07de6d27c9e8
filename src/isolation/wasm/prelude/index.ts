/** Gives a new QuickJS its globals, and gives the host its ways in. */
import { settle } from "./bridge.ts";
import { console, util } from "./console.ts";
import { AbortController, fetch } from "./fetch.ts";
import { fs, path, promises } from "./files.ts";
import { process } from "./process.ts";
import { timers } from "./timers.ts";

const MODULES = new Map<string, object>(Object.entries({ fs, "fs/promises": promises, path, process, util }));

function requireBuiltIn(name: string): object {
  const module = MODULES.get(name.replace(/^node:/, ""));
  if (module) return module;
  throw new Error(`cannot require "${name}": there are ${[...MODULES.keys()].join(", ")}, and files by import`);
}

/** Every evaluation starts from one snapshot, in which the built-in generator has its seed already. */
function freshRandom(): () => number {
  const words = new Uint32Array(1024);
  let at = words.length;
  return () => {
    if (at === words.length) {
      crypto.getRandomValues(words);
      at = 0;
    }
    return (((words[at++] as number) >>> 5) * 2 ** 26 + ((words[at++] as number) >>> 6)) / 2 ** 53;
  };
}

const entries = {
  start(job: string): void {
    const { argv, env, name } = JSON.parse(job) as { argv: string[]; env: object; name: string };
    Reflect.deleteProperty(globalThis, "entries");
    Object.assign(process, { argv, env });
    Object.assign(globalThis, { __filename: name, __dirname: name.slice(0, name.lastIndexOf("/")) });
  },
  settle,
  exportsOf: (name: string) => (MODULES.has(name) ? Object.keys(requireBuiltIn(name)) : undefined),
  describe: (thrown: unknown) => util.inspect(thrown),
  finish: () => Number(process.exitCode ?? 0),
};

Math.random = freshRandom();
Reflect.deleteProperty(globalThis, "Atomics");
Object.assign(globalThis, timers, { console, process, fetch, AbortController, require: requireBuiltIn, entries });
