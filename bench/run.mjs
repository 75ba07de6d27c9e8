// `npm run bench [-- [--dry] PART...]`: measures Cofferdam beside its peers, writes the figures into docs/performance.md,
// and exits with 1 if a target is missed. With --dry, or at a trial's size, it writes nothing.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { attempt, ROOT, SetupError } from "../scripts/lib/process.mjs";
import { build, install } from "../scripts/lib/setup.mjs";
import { TO_BENCHMARK } from "../scripts/lib/system.mjs";
import { chart } from "./chart.mjs";
import { judge, partsOf, update } from "./page.mjs";
import { loadParts, RUNNER } from "./part.mjs";
import { describeMachine } from "./stage.mjs";

const [PAGE, CHART] = ["performance.md", "speed.svg"].map((name) => join(ROOT, "docs", name));
const TRIAL_SIZES = ["BENCH_ROUNDS", "BENCH_SANDBOXES"];

/** Undefined if it failed, which it has said itself. */
function runPart(name) {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const env = { ...process.env, BENCH_RESULTS: join(directory, "results") };
  try {
    writeFileSync(env.BENCH_RESULTS, "");
    if (spawnSync(process.execPath, [RUNNER, name], { env, stdio: "inherit" }).status !== 0) return undefined;
    const kept = readFileSync(env.BENCH_RESULTS, "utf8").split("\n").filter(Boolean).map(JSON.parse);
    return {
      entries: kept.filter(({ heading, row }) => heading ?? row),
      targets: kept.flatMap(({ target }) => target ?? []),
      panels: kept.find(({ panels }) => panels)?.panels,
    };
  } finally {
    rmSync(directory, { recursive: true });
  }
}

async function chosenParts(given) {
  const known = Object.keys(await loadParts());
  const unknown = given.find((name) => !known.includes(name));
  if (unknown) throw new SetupError(`there is no part "${unknown}"\n  Choose from: ${known.join(", ")}`);
  if (given.length > 0) return given;
  return [...new Set([...partsOf(readFileSync(PAGE, "utf8")), ...known])].filter((name) => known.includes(name));
}

await attempt(async () => {
  const words = process.argv.slice(2);
  const writes = !words.includes("--dry") && !TRIAL_SIZES.some((name) => name in process.env);
  await install(TO_BENCHMARK);
  const names = await chosenParts(words.filter((word) => word !== "--dry"));
  if (!process.env.BENCH_BUILT) build();

  // Once, since each part leaves the load of its own work to the next.
  const machine = describeMachine();
  console.log(`${machine}. Medians.\n`);
  const [targets, failed] = [[], []];
  for (const name of names) {
    const began = performance.now();
    const results = runPart(name);
    console.log(`  (${name}: ${Math.round((performance.now() - began) / 1000)} s)\n`);
    if (!results) failed.push(name);
    // A part that could not run here leaves the page's figures as they are.
    if (!results?.targets.length) continue;
    targets.push(...results.targets.map(judge));
    if (writes) writeFileSync(PAGE, update(readFileSync(PAGE, "utf8"), name, { ...results, machine }));
    if (writes && results.panels) writeFileSync(CHART, chart(results.panels, machine));
  }
  console.log("Targets");
  for (const { name, measured, goal, met } of targets) {
    console.log(`  ${name.padEnd(56)}${measured.padStart(8)}  ${goal.padEnd(16)}${met ? "met" : "MISSED"}`);
    if (!met) process.exitCode = 1;
  }
  if (writes && targets.length > 0) console.log("\nThe figures are in docs/performance.md.");
  if (failed.length > 0) throw new SetupError(`these parts failed, and keep their old figures: ${failed.join(", ")}`);
});
