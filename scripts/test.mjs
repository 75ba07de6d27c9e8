// `npm test [-- FILTER...]`: sets up, builds and runs the tests. Started by root, it also runs them unprivileged.
import { spawnSync } from "node:child_process";
import { chmodSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { attempt, IS_ROOT, ROOT } from "./lib/process.mjs";
import { build, install } from "./lib/setup.mjs";
import { TO_TEST } from "./lib/system.mjs";
import { summary, tally } from "./lib/tally.mjs";

/** The suites whose code takes another path without root. */
const PRIVILEGE_MATTERS = ["test/conformance", "test/state"];

/** The emulator is slow, so the microVM gets the suites that say most about a tier. */
const ON_MICROVM = ["isolation", "network", "images"].map((name) => `test/conformance/${name}.test.ts`);

/** With the lab, these get a pass of their own, beside one node that serves them all. */
const ON_NODE = "test/kubernetes";
const HAS_NODE = IS_ROOT && existsSync(join(process.env.COFFERDAM_LAB ?? "/none", "kube/bin/kubelet"));

function vitest(launcher, args, env = {}) {
  const directory = mkdtempSync("/tmp/cofferdam-report-");
  const report = join(directory, "report.json");
  // The unprivileged user writes the report too, and the native loader writes nothing into the checkout.
  chmodSync(directory, 0o733);
  const options = ["--configLoader=native", "--reporter=default", "--reporter=json", `--outputFile.json=${report}`];
  const [program, ...words] = [...launcher, "node_modules/vitest/vitest.mjs", "run", ...options, ...args];
  const { status } = spawnSync(program, words, { cwd: ROOT, stdio: "inherit", env: { ...process.env, ...env } });
  const counts = tally(existsSync(report) ? JSON.parse(readFileSync(report, "utf8")) : undefined, status === 0);
  rmSync(directory, { recursive: true });
  return counts;
}

const runs = [];
const finished = await attempt(async () => {
  await install(TO_TEST);
  build();
  const args = process.argv.slice(2);
  const node = process.execPath;
  const onNode = HAS_NODE ? (args.length ? args : [ON_NODE]).filter((arg) => arg.startsWith(ON_NODE)) : [];
  const here = args.filter((arg) => !onNode.includes(arg));
  if (here.length > 0 || args.length === 0)
    runs.push(vitest([node], HAS_NODE ? [...here, `--exclude=${ON_NODE}/**`] : here));
  if (onNode.length > 0) {
    console.log(`\nBeside a Kubernetes node: ${onNode.join(" ")}`);
    runs.push(vitest([join(ROOT, "test/support/lab/node.sh"), node], onNode));
  }
  if (args.length === 0 && !process.env.COFFERDAM_TEST_TIERS) {
    console.log(`\nOn the microVM: ${ON_MICROVM.join(" ")}`);
    runs.push(vitest([node], ON_MICROVM, { COFFERDAM_TEST_TIERS: "microvm" }));
  }
  const again = args.length
    ? args.filter((arg) => PRIVILEGE_MATTERS.some((suite) => arg.startsWith(suite)))
    : PRIVILEGE_MATTERS;
  if (!IS_ROOT || again.length === 0) return;
  console.log(`\nAgain, as an unprivileged user: ${again.join(" ")}`);
  runs.push(vitest([node, "scripts/unprivileged.mjs", "node"], again));
});
if (!finished) runs.push(tally(undefined, false));
console.log(summary(runs));
process.exitCode = runs.some(({ failed }) => failed > 0) ? 1 : 0;
