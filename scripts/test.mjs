// `npm test [-- FILTER...]`: sets up, builds and runs the tests. Started by root, it also runs them unprivileged.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { passes } from "./lib/passes.mjs";
import { attempt, ROOT } from "./lib/process.mjs";
import { build, install } from "./lib/setup.mjs";
import { TO_TEST } from "./lib/system.mjs";
import { summary, tally } from "./lib/tally.mjs";

/** A pass that is not `shown` as it goes is printed when it ends. */
async function vitest({ title, launcher, args, tiers }, shown) {
  const directory = mkdtempSync("/tmp/cofferdam-report-");
  const [report, log] = ["report.json", "log"].map((name) => join(directory, name));
  // The unprivileged user writes the report too, and the native loader writes nothing into the checkout.
  chmodSync(directory, 0o733);
  const options = ["--configLoader=native", "--reporter=default", "--reporter=json", `--outputFile.json=${report}`];
  const [program, ...words] = [...launcher, "node_modules/vitest/vitest.mjs", "run", ...options, ...args];
  const env = { ...process.env, ...(tiers && { COFFERDAM_TEST_TIERS: tiers }) };
  const kept = openSync(log, "w");
  if (shown) console.log(`\n== ${title}`);
  const child = spawn(program, words, { cwd: ROOT, env, stdio: shown ? "inherit" : ["ignore", kept, kept] });
  const [status] = await once(child, "close");
  closeSync(kept);
  if (!shown) console.log(`\n== ${title}\n${readFileSync(log, "utf8")}`);
  const counts = tally(existsSync(report) ? JSON.parse(readFileSync(report, "utf8")) : undefined, status === 0);
  rmSync(directory, { recursive: true });
  return counts;
}

const runs = [];
const finished = await attempt(async () => {
  await install(TO_TEST);
  build();
  const waiting = passes(process.argv.slice(2));
  // Two at a time, since tests spend much of theirs waiting.
  const lane = async (shown) => {
    while (waiting.length > 0) runs.push(await vitest(waiting.shift(), shown));
  };
  await Promise.all([lane(true), lane(false)]);
});
if (!finished) runs.push(tally(undefined, false));
console.log(summary(runs));
process.exitCode = runs.some(({ failed }) => failed > 0) ? 1 : 0;
