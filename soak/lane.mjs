// Runs one share of one part, inside the namespaces that run.mjs has made. Figures and findings go to descriptor 3.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, writeSync } from "node:fs";
import { register } from "node:module";
import { join } from "node:path";

register("./lib/typescript.mjs", import.meta.url);

const settings = JSON.parse(process.argv[2]);
const { part, lane, lanes, seed, scale, directory } = settings;
for (const [variable, name] of Object.entries({ HOME: "home", TMPDIR: "tmp", SOAK_WORK: "work" })) {
  process.env[variable] = join(directory, name);
  mkdirSync(process.env[variable], { recursive: true });
}
process.env.COFFERDAM_HOME = join(directory, "state");
// The host's trust store is slow to parse, and no server here is in it.
const { systemBundle } = await import("../src/host-trust.ts");
if (systemBundle()) execFileSync("mount", ["--bind", "/dev/null", systemBundle()]);
// The OAuth server says that it is not set up for production.
console.warn = () => {};
process.chdir(process.env.SOAK_WORK);

const send = (message) => void writeSync(3, `${JSON.stringify(message)}\n`);
const fail = (finding) => send({ finding });
const describe = (error) => (error.code === "ERR_ASSERTION" ? error.message : (error.stack ?? error));

/** The same seed and name give the same choices, whatever else has been drawn. */
function dice(name) {
  let draws = 0;
  const next = () =>
    createHash("sha256").update(`${seed} ${part} ${name} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const below = (limit) => Math.floor(next() * limit);
  return { next, below, chance: (share) => next() < share, pick: (items) => items[below(items.length)] };
}

const context = {
  ...settings,
  full: scale >= 1,
  fail,
  dice,
  count: (name, add = 1) => send({ name, add }),
  peak: (name, most) => send({ name, most }),
  /** This lane's share of the numbers from 0 up to `total` times the scale, which are at least `least`. */
  share: (total, least = 1) =>
    [...Array(Math.max(Math.round(total * scale), least)).keys()].filter((n) => n % lanes === lane),
  /** A failure is a finding, and the part goes on. `action` may add to `notes` what the finding should say. */
  async trial(name, action) {
    const notes = [name];
    await action(dice(name), notes).catch((error) => fail(`${notes.join(", ")}: ${describe(error)}`));
  },
};

await context.trial("outside any trial", async () => (await import(`./parts/${part}.mjs`)).run(context));
// In hundredths of a second: this process, its children, and the orphans that the lane's first process has reaped.
const { processStatus } = await import("../src/sandbox/runs/owner.ts");
const ticks = ["self", 1].flatMap((pid) => processStatus(pid).slice(11, 15));
context.count("processor time, s", Math.round(ticks.reduce((sum, text) => sum + Number(text), 0) / 100));
process.exit();
