// `npm run bench [-- PART...]`: measures Cofferdam beside srt, and exits with 1 if a target is missed.
import { readdirSync } from "node:fs";
import { attempt, SetupError } from "../scripts/lib/process.mjs";
import { build, install } from "../scripts/lib/setup.mjs";
import { TO_BENCHMARK } from "../scripts/lib/system.mjs";
import { setStage } from "./stage.mjs";

/** Each function that a file in parts/ exports is a part. */
const PARTS = {};
for (const name of readdirSync(new URL("parts", import.meta.url)))
  Object.assign(PARTS, await import(`./parts/${name}`));

function report({ name, ratio, least = -Infinity, most = Infinity }) {
  const met = ratio >= least && ratio <= most;
  const target = most === Infinity ? `at least ${least}` : `at most ${most}`;
  console.log(`  ${name.padEnd(50)}${ratio.toFixed(2).padStart(7)}×  ${target.padEnd(14)}${met ? "met" : "MISSED"}`);
  if (!met) process.exitCode = 1;
}

await attempt(async () => {
  const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
  const unknown = names.find((name) => !Object.hasOwn(PARTS, name));
  if (unknown) throw new SetupError(`there is no part "${unknown}"\n  Choose from: ${Object.keys(PARTS).join(", ")}`);
  await install(TO_BENCHMARK);
  if (!process.env.BENCH_BUILT) build();

  const stage = await setStage();
  console.log(`${stage.machine}. Medians.`);
  const targets = [];
  try {
    for (const name of names) {
      console.log();
      targets.push(...(await PARTS[name](stage)));
    }
  } finally {
    stage.close();
  }
  console.log("\nTargets");
  targets.forEach(report);
});
