/** What the WebAssembly tier's tests share: the same probes in each language, and copies of the package. */
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { CLI, directory, processesOf } from "../harness.ts";

const source = fileURLToPath(new URL("probe.c", import.meta.url));
const built = join(directory(), "probe.wasm");
execFileSync("clang", ["--target=wasm32-wasi", "--sysroot=/usr", "-o", built, source]);

/** probe.c's verbs, in a text that both Node and the tier can run. */
const JS = `const fs = require("fs"), [verb, word] = process.argv.slice(2);
  if (verb === "read") process.stdout.write(fs.readFileSync(word));
  else if (verb === "write") fs.writeFileSync(word, fs.readFileSync(0));
  else if (verb === "open") fs.writeFileSync(word, "", { flag: "r+" });
  else if (verb === "env") console.log(process.env[word].toString());
  else if (verb === "exit") process.exit(Number(word));
  else if (verb === "fill") Array.from({ length: word }, () => new Uint8Array(1 << 20).fill(1));
  else for (console.log("looping");;);`;

const PYTHON = `import os, sys
verb, word = (sys.argv + [""])[1:3]
if verb == "read": print(open(word).read(), end="")
elif verb == "write": open(word, "w").write(sys.stdin.read())
elif verb == "env": print(os.environ[word])
elif verb == "exit": sys.exit(int(word))
elif verb == "fill": kept = [b"x" * (1 << 20) for _ in range(int(word))]
else:
    print("looping", flush=True)
    while True: pass`;

const WASI_OUTSIDE = `const wasi = new (require("wasi").WASI)({ version: "preview1", args: process.argv.slice(1),
    env: process.env, preopens: { ".": "." }, returnOnExit: true });
  const module = new WebAssembly.Module(fs.readFileSync(process.argv[1]));
  process.exitCode = wasi.start(new WebAssembly.Instance(module, wasi.getImportObject()));`;

/** For each runtime: the probe's command, and the same probe with no sandbox. */
export const PROBES = {
  js: { inside: ["js", "probe.cjs"], outside: [process.execPath, "probe.cjs"] },
  python: { inside: ["python", "probe.py"], outside: ["python3", "probe.py"] },
  wasi: { inside: ["./probe.wasm"], outside: [process.execPath, "-e", WASI_OUTSIDE, "./probe.wasm"] },
};

/** A workspace that holds the probes. */
export const withProbes = (files = {}) =>
  directory({ "probe.cjs": JS, "probe.py": PYTHON, "probe.wasm": readFileSync(built), ...files });

export function hostedBy(id) {
  const commands = processesOf(id).map((pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8");
    } catch {
      return "";
    }
  });
  return commands.some((command) => command.startsWith("/runsc")) ? "gvisor" : "container";
}

/** The built package, installed without its optional dependency. Gives its dist/. */
export function installWithoutPyodide() {
  const [root, copy] = [join(CLI, "../.."), directory()];
  cpSync(join(root, "package.json"), join(copy, "package.json"));
  for (const name of readdirSync(join(root, "dist")).filter((name) =>
    /^(wasm|run\.bundle|cofferdam(-helper|\.cjs))$/.test(name),
  )) {
    cpSync(join(root, "dist", name), join(copy, "dist", name), { recursive: true });
  }
  mkdirSync(join(copy, "node_modules"));
  for (const name of readdirSync(join(root, "node_modules")).filter((name) => name !== "pyodide")) {
    symlinkSync(join(root, "node_modules", name), join(copy, "node_modules", name));
  }
  return join(copy, "dist");
}
