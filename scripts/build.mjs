// Builds dist/: the helper, the command and the library as bundles, and the library's types.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const dist = join(root, "dist");
const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
/** Every run needs these, and one bundle loads several times faster than their many files. */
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
const [KUBERNETES, KUBERNETES_FILE] = ["@kubernetes/client-node", "kubernetes-client.cjs"];
const toKubernetesFile = {
  name: "kubernetes-client",
  setup: (bundler) =>
    bundler.onResolve({ filter: new RegExp(`^${KUBERNETES}$`) }, () => ({
      path: `./${KUBERNETES_FILE}`,
      external: true,
    })),
};
const SHARED = {
  plugins: [toKubernetesFile],
  absWorkingDir: root,
  bundle: true,
  external: Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)),
  platform: "node",
  target: "node20.19",
  outdir: dist,
  write: false,
};

async function node(...args) {
  const [code] = await once(spawn(process.execPath, args, { cwd: root, stdio: "inherit" }), "exit");
  if (code !== 0) throw new Error(`${args[0]} failed`);
}

function replace(name, contents, mode = 0o644) {
  writeFileSync(join(dist, `${name}.${process.pid}`), contents, { mode });
  renameSync(join(dist, `${name}.${process.pid}`), join(dist, name));
}

async function buildLibrary() {
  const { outputFiles } = await build({
    ...SHARED,
    entryPoints: ["src/index.ts"],
    format: "esm",
    splitting: true,
    // Bundled CommonJS packages call `require` for Node's own modules.
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
  });
  const current = outputFiles.map(({ path }) => basename(path));
  for (const [index, name] of current.entries()) replace(name, outputFiles[index].contents);
  for (const name of readdirSync(dist)) if (name.endsWith(".js") && !current.includes(name)) rmSync(join(dist, name));
}

/** What runs in a thread or a process of its own. */
async function buildAlone(name, source) {
  const built = await build({ ...SHARED, entryPoints: [source], format: "esm" });
  replace(name, built.outputFiles[0].contents);
}

/** As published, it takes over a second to load, most of that for calls that we do not make. Gives the files that went in. */
async function buildKubernetesClient() {
  const stdin = { contents: `export { Exec, KubeConfig } from "${KUBERNETES}";`, resolveDir: root };
  const options = { stdin, plugins: [], external: ["ws"], format: "cjs", minifyWhitespace: true, metafile: true };
  const { outputFiles, metafile } = await build({ ...SHARED, ...options });
  replace(KUBERNETES_FILE, outputFiles[0].contents);
  return Object.keys(metafile.inputs);
}

/** The licences of the packages that are bundled, which ask to go wherever their code does. */
function licencesOf(inputs) {
  const packages = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  return [...packages].sort().flatMap((directory) =>
    readdirSync(join(root, directory))
      .filter((name) => /^licen[cs]e/i.test(name))
      .map(
        (name) => `${directory.split("node_modules/").pop()}\n\n${readFileSync(join(root, directory, name), "utf8")}\n`,
      ),
  );
}

/** The programs that run inside a Wasm sandbox, with QuickJS. Gives the files that went into them. */
async function buildWasmHosts() {
  const source = "src/isolation/wasm";
  const common = { ...SHARED, outdir: join(dist, "wasm"), metafile: true };
  const builds = await Promise.all([
    build({
      ...common,
      entryPoints: ["js", "python", "sockets", "wasi"].map((name) => `${source}/host/${name}.ts`),
      format: "cjs",
      outExtension: { ".js": ".cjs" },
    }),
    build({ ...common, entryPoints: { prelude: `${source}/prelude/index.ts` }, platform: "browser", format: "iife" }),
  ]);
  mkdirSync(common.outdir, { recursive: true });
  for (const { path, contents } of builds.flatMap(({ outputFiles }) => outputFiles)) {
    replace(`wasm/${basename(path)}`, contents);
  }
  const extensions = ["url", "encoding", "headers", "crypto", "structured-clone"].map((name) => `${name}.so`);
  const copied = [
    ...["quickjs.wasm", ...extensions].map((name) => fileURLToPath(import.meta.resolve(`quickjs-wasi/${name}`))),
    ...["boot.py", "blocking.py"].map((name) => join(root, source, "host", name)),
  ];
  for (const path of copied) replace(`wasm/${basename(path)}`, readFileSync(path));
  return builds.flatMap(({ metafile }) => Object.keys(metafile.inputs));
}

/** The code interpreter's kernels, which the server sends into a sandbox. Gives the files that went into them. */
async function buildKernels() {
  const source = join(root, "src/server/interpreter/kernels");
  const options = { entryPoints: [`${source}/javascript/main.ts`], format: "cjs", minify: true, metafile: true };
  const { outputFiles, metafile } = await build({ ...SHARED, ...options, target: "node18" });
  const read = (path) => readFileSync(join(source, path), "utf8");
  const modules = readdirSync(`${source}/python`).filter((name) => name.endsWith(".py"));
  const python = Object.fromEntries(modules.map((name) => [basename(name, ".py"), read(`python/${name}`)]));
  replace("kernels.json", JSON.stringify({ python, javascript: outputFiles[0].text, bash: read("bash.sh") }));
  return Object.keys(metafile.inputs);
}

async function buildDashboard() {
  const { buildWeb } = await import(join(root, "scripts/build-web.mjs"));
  mkdirSync(join(dist, "web"), { recursive: true });
  return buildWeb(root, (name, contents) => replace(`web/${name}`, contents));
}

function bytecodeOf(source, name) {
  const options = {
    input: source,
    env: { PATH: process.env.PATH },
    stdio: ["pipe", "pipe", "ignore"],
    maxBuffer: 1 << 26,
  };
  return execFileSync(process.execPath, [join(root, "scripts/bytecode.mjs"), dist, name], options);
}

/** src/cli/boot.ts reads this: the source's length, the source, and its bytecode. */
async function buildBundle(name, options, helper) {
  const { outputFiles, metafile } = await build({
    ...SHARED,
    ...options,
    entryPoints: ["src/cli/main.ts"],
    format: "cjs",
    metafile: true,
    minifyWhitespace: true,
    lineLimit: 200,
    // A script has no `import()`, so what is loaded late goes through `require`.
    supported: { "dynamic-import": false },
    // The first use of `performance` loads eight of Node's modules, and the uptime is the same clock.
    define: { "import.meta.url": "bundleUrl", "performance.now": "uptimeMs" },
    banner: {
      js: `(function (require, dist) { "use strict"; const uptimeMs = () => 1000 * process.uptime();
        const bundleUrl = require("node:url").pathToFileURL(dist + "/cli.bundle");`,
    },
    footer: { js: "})" },
  });
  const [{ contents }] = outputFiles;
  const length = Buffer.alloc(4);
  length.writeUInt32LE(contents.length);
  await helper;
  replace(`${name}.bundle`, Buffer.concat([length, contents, bytecodeOf(contents, name)]));
  return Object.keys(metafile.inputs);
}

/** Leaves out the module of each command that is not wanted, and so all that only those need. */
function onlyCommands(isWanted) {
  const setup = (bundler) =>
    bundler.onResolve({ filter: /^\./ }, ({ kind, importer, path }) => {
      const isCommand = kind === "dynamic-import" && /src\/cli\/(grammar\/|program\.ts)/.test(importer);
      return isCommand && !isWanted(basename(path, ".ts")) ? { path, external: true } : undefined;
    });
  return [...SHARED.plugins, { name: "only-commands", setup }];
}

/** src/cli/bundles.json says which commands have a bundle of their own. `cli` has the rest. */
async function buildCommand(helper, otherInputs) {
  const boot = await build({ ...SHARED, entryPoints: ["src/cli/boot.ts"], format: "cjs" });
  const bundles = JSON.parse(readFileSync(join(root, "src/cli/bundles.json"), "utf8"));
  const forAudit = {
    external: SHARED.external.filter((name) => !["jsonc-parser", "unbash"].includes(name)),
    // Its main entry hides its imports from a bundler.
    alias: { "jsonc-parser": "jsonc-parser/lib/esm/main.js" },
  };
  const inputs = await Promise.all([
    buildBundle("run", { plugins: onlyCommands((name) => bundles.run.includes(name)) }, helper),
    buildBundle("audit", { ...forAudit, plugins: onlyCommands((name) => bundles.audit.includes(name)) }),
    buildBundle("cli", { plugins: onlyCommands((name) => !bundles.audit.includes(name)) }),
    ...otherInputs,
  ]);
  replace("cofferdam.cjs", boot.outputFiles[0].contents, 0o755);
  replace("THIRD-PARTY-LICENSES.txt", licencesOf(inputs.flat()).join("\n"));
}

mkdirSync(dist, { recursive: true });
const types = ["node_modules/typescript/bin/tsc", "--emitDeclarationOnly", "--noCheck"];
await Promise.all([
  buildLibrary(),
  buildAlone("sql-parser.mjs", "src/authorization/postgres/worker.ts"),
  buildAlone("store-thread.mjs", "src/server/store/thread.ts"),
  buildAlone("revoker.mjs", "src/credentials/revoker.ts"),
  buildAlone("undo.mjs", "src/state/workspace/apply/undo.ts"),
  buildCommand(node("scripts/build-helper.mjs"), [
    buildWasmHosts(),
    buildDashboard(),
    buildKernels(),
    buildKubernetesClient(),
  ]),
  node(...types),
]);
