// Builds dist/: the helper, the command and the library as bundles, and the library's types.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const dist = join(root, "dist");
/** Loading one bundle is several times faster than loading these packages' many files, and every run needs them. */
const BUNDLED = [
  "commander",
  "dns-packet",
  "fastest-levenshtein",
  "ignore",
  "ini",
  "ipaddr.js",
  "picomatch",
  "yaml",
  "zod",
];

async function node(...args) {
  const [code] = await once(spawn(process.execPath, args, { cwd: root, stdio: "inherit" }), "exit");
  if (code !== 0) throw new Error(`${args[0]} failed`);
}

async function bundle() {
  const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: { cofferdam: "src/cli/main.ts", index: "src/index.ts" },
    external: Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)),
    // Bundled CommonJS packages call `require` for Node's own modules.
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
    ...{
      bundle: true,
      splitting: true,
      format: "esm",
      platform: "node",
      target: "node20.19",
      outdir: dist,
      write: false,
    },
  });
  for (const { path, contents } of outputFiles) {
    writeFileSync(`${path}.${process.pid}`, contents, { mode: 0o755 });
    renameSync(`${path}.${process.pid}`, path);
  }
  const current = outputFiles.map(({ path }) => basename(path));
  if (root) return; // TEMP-LEAD: keeps old chunks while several builds share dist
  for (const name of readdirSync(dist)) if (name.endsWith(".js") && !current.includes(name)) rmSync(join(dist, name));
}

mkdirSync(dist, { recursive: true });
const types = ["node_modules/typescript/bin/tsc", "--emitDeclarationOnly", "--noCheck"];
await Promise.all([node("scripts/build-helper.mjs"), bundle(), node(...types)]);
