/** Where an example runs: a newcomer's home, a small project in it, and stand-ins for other people's programs. */
import { chmodSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../../scripts/lib/process.mjs";
import { CLI, directory, start } from "../conformance/harness.ts";
import { smallImage } from "../support/image.ts";

const STAGE = readFileSync(join(import.meta.dirname, "stage.sh"), "utf8");
export const POD =
  "{ apiVersion: v1, kind: Pod, metadata: { name: a }, spec: { containers: [{ name: a, image: a }] } }";
const PROJECT = {
  "package.json": JSON.stringify({ scripts: { test: "echo tests pass", fix: "echo fixed > src/a.ts" } }),
  "src/a.ts": "broken\n",
  "agent.yaml": "agent: fixer\n",
  ".env": "KEY=made-up\n",
};
const STAND_INS = {
  claude: 'case $ANTHROPIC_API_KEY in *cofferdam*) echo "has a placeholder" | tee src/a.ts ;; *) exit 1 ;; esac',
  helm: `echo '${POD}'`,
  gh: "echo made-up-github-token",
  pass: "echo made-up-password",
};

/** Busybox under a public image's name. `programs` are scripts that stand for what that image has. */
async function importImage(state, name, programs) {
  const earlier = process.env.COFFERDAM_HOME;
  const script = ([program, text]) => ({ name: `bin/${program}`, mode: 0o755, content: `#!/bin/sh\n${text}\n` });
  process.env.COFFERDAM_HOME = state;
  await smallImage(name, Object.entries(programs).map(script)).finally(() => {
    process.env.COFFERDAM_HOME = earlier;
  });
}

/** Runs a script in the project. `files` are relative to that, or to the home after `~/`. */
export async function play(script, { files = {}, env = {}, images = {} }) {
  const placed = Object.entries({ ...PROJECT, ...files }).map(([path, content]) => [
    path.startsWith("~/") ? path.slice(2) : `your-project/${path}`,
    content,
  ]);
  const programs = Object.entries(STAND_INS).map(([name, text]) => [`tools/${name}`, `#!/bin/sh\n${text}\n`]);
  const [home, state] = [directory(Object.fromEntries([...placed, ...programs])), directory()];
  for (const [path] of programs) chmodSync(join(home, path), 0o755);
  symlinkSync(CLI, join(home, "tools/cofferdam"));
  mkdirSync(join(home, "node_modules"));
  symlinkSync(ROOT, join(home, "node_modules/cofferdam"));
  for (const name of ["e2b", "@e2b", "standardwebhooks", "@modelcontextprotocol"])
    symlinkSync(join(ROOT, "node_modules", name), join(home, "node_modules", name));
  for (const [name, image] of Object.entries(images)) await importImage(state, name, image);

  const PATH = `${home}/tools:${dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin:/usr/sbin`;
  const variables = { PATH, HOME: home, COFFERDAM_HOME: state, LANG: "C.UTF-8", ...env };
  const clean = ["env", "-i", ...Object.entries(variables).map((pair) => pair.join("="))];
  const apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"];
  const cwd = join(home, "your-project");
  const { exitCode, stdout, stderr } = await start([...clean, ...apart, "bash", "-c", `${STAGE}\n${script}`], { cwd })
    .done;
  return { exitCode, output: (stdout + stderr).replaceAll(cwd, "/work/app") };
}
