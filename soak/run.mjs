// `npm run soak -- [--short | --scale N] [--seed N] [PART...]`: docs/reliability.md says what it does. A finding exits with 1.
import { spawn, spawnSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { availableParallelism, cpus, loadavg, release, tmpdir } from "node:os";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { attempt, CLI, IS_ROOT, ROOT, run, SetupError, SYSTEM_PATH } from "../scripts/lib/process.mjs";
import { build, install } from "../scripts/lib/setup.mjs";
import { TO_TEST } from "../scripts/lib/system.mjs";

const PARTS = readdirSync(join(ROOT, "soak/parts")).map((name) => basename(name, ".mjs"));
/** The lanes share these parts' trials. */
const SHARED = ["lifetimes", "kills", "disk"];
/** It compares times, so nothing runs beside it. */
const ALONE = "neighbour";
/** From this scale on, a part is worth a second process, and the microVM its boot. */
const LARGE = 0.1;
const SHORT = { scale: "0.004", seed: "1" };
const USAGE = `npm run soak -- [--short | --scale N] [--seed N] [--lanes N] [--built] [${PARTS.join(" | ")}]...`;
/** No lane outlasts this, times the scale if that is over 1. */
const DEADLINE_MS = 120 * 60_000;
const BOOT_MS = 5 * 60_000;

function parse() {
  const [flag, text] = [{ type: "boolean" }, { type: "string" }];
  try {
    const options = { short: flag, built: flag, scale: text, seed: text, lanes: text };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const given = { scale: "1", lanes: "2", seed: `${randomInt(2 ** 31)}`, ...(values.short && SHORT), ...values };
    const [scale, seed, width] = [given.scale, given.seed, given.lanes].map(Number);
    if (!(scale > 0 && scale <= 100)) throw new Error("--scale is a number above 0, and at most 100");
    if (!Number.isSafeInteger(seed)) throw new Error("--seed is a whole number");
    if (!(Number.isInteger(width) && width >= 1 && width <= 16)) throw new Error("--lanes is from 1 to 16");
    const unknown = positionals.find((name) => !PARTS.includes(name));
    if (unknown) throw new Error(`there is no part "${unknown}"`);
    return { ...given, scale, seed, width, parts: positionals.length > 0 ? [...new Set(positionals)] : PARTS };
  } catch (error) {
    throw new SetupError(`${error.message}\n  Usage: ${USAGE}`);
  }
}

/** In namespaces of its own, all that a lane sees is its own, and all of it ends with the lane. The shell reaps orphans. */
async function runLane(settings, env, hear) {
  const namespaces = ["--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--propagation=private"];
  const init = ["sh", "-c", 'mount --make-rshared / && ip link set lo up && "$@"; exit', "-"];
  const lane = [process.execPath, "--expose-gc", join(ROOT, "soak/lane.mjs"), JSON.stringify(settings)];
  const limit = { timeout: DEADLINE_MS * Math.max(settings.scale, 1), killSignal: "SIGKILL" };
  const child = spawn("unshare", [...namespaces, ...init, ...lane], { env, stdio: ["ignore", 2, 2, "pipe"], ...limit });
  const stop = () => child.kill("SIGKILL");
  interruption.signal.addEventListener("abort", stop);
  createInterface(child.stdio[3]).on("line", (line) => hear(JSON.parse(line)));
  const [code, signal] = await once(child, "close");
  interruption.signal.removeEventListener("abort", stop);
  if (code !== 0) hear({ finding: `it was cut short (${signal ?? `exit ${code}`})` });
}

/** A lane that is cut short leaves its runs' cgroups, which no namespace takes with it. */
function removeCgroups(scratch) {
  const find = (...args) => spawnSync("find", args, { encoding: "utf8" }).stdout.split("\n").filter(Boolean);
  for (const claim of find(scratch, "-maxdepth", "5", "-path", "*/live/*")) {
    find("/sys/fs/cgroup", "-type", "d", "-name", `cofferdam-${basename(claim).split(".")[0]}`, "-delete");
  }
}

const interruption = new AbortController();

await attempt(async () => {
  const { parts, seed, scale, width, built } = parse();
  if (!IS_ROOT) throw new SetupError("the soak makes namespaces and mounts of its own\n  Run it as root.");
  if (!built) await install(TO_TEST).then(build);
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interruption.abort());

  const scratch = mkdtempSync(join(tmpdir(), "cofferdam-soak-"));
  chmodSync(scratch, 0o755);
  const COFFERDAM_VM_CACHE = process.env.COFFERDAM_VM_CACHE ?? join(tmpdir(), "cofferdam-test-guests-0");
  const env = { PATH: `${process.env.PATH}:${SYSTEM_PATH}`, COFFERDAM_VM_CACHE };
  const microvm = scale >= LARGE && parts.some((part) => ["lifetimes", "kills"].includes(part));
  const results = new Map(parts.map((part) => [part, { figures: {}, findings: 0, seconds: 0 }]));
  const began = performance.now();

  async function start({ part, lane, lanes }) {
    if (interruption.signal.aborted) return;
    const [result, directory, since] = [results.get(part), join(scratch, `${part}-${lane}`), performance.now()];
    await runLane({ part, lane, lanes, seed, scale, microvm, directory }, env, ({ finding, name, add, most }) => {
      if (finding) console.log(`FINDING in ${part}: ${finding}`);
      if (finding) result.findings++;
      else result.figures[name] = Math.max(most ?? -Infinity, (result.figures[name] ?? 0) + (add ?? 0));
    });
    result.seconds = Math.max(result.seconds, (performance.now() - since) / 1000);
  }

  const machine = `${availableParallelism()} × ${cpus()[0]?.model}, load ${loadavg()[0].toFixed(1)}`;
  console.log(`${machine}; Linux ${release()}, Node ${process.version}. Seed ${seed}, scale ${scale}, lanes ${width}.`);
  try {
    if (microvm) {
      // A lane has no network by which to get the guest's kernel.
      mkdirSync(join(scratch, "empty"));
      const [cwd, home] = [join(scratch, "empty"), join(scratch, "state")];
      const first = [process.execPath, CLI, "run", "--isolation", "microvm", "--memory", "256MiB", "--", "true"];
      run(first, { cwd, timeout: BOOT_MS, env: { ...process.env, ...env, COFFERDAM_HOME: home } });
    }
    const queue = parts
      .filter((part) => part !== ALONE)
      .flatMap((part) => {
        const lanes = SHARED.includes(part) && scale >= LARGE ? width : 1;
        return Array.from({ length: lanes }, (_, lane) => ({ part, lane, lanes }));
      });
    const work = async () => {
      while (queue.length > 0) await start(queue.shift());
    };
    await Promise.all(Array.from({ length: width }, work));
    if (parts.includes(ALONE)) await start({ part: ALONE, lane: 0, lanes: 1 });
  } finally {
    removeCgroups(scratch);
    rmSync(scratch, { recursive: true, force: true });
  }

  for (const [part, { figures, findings, seconds }] of results) {
    console.log(`\n${part}: ${findings} findings, in ${seconds.toFixed(0)} s`);
    for (const name of Object.keys(figures).sort())
      console.log(`  ${name.padEnd(64)}${`${figures[name]}`.padStart(8)}`);
  }
  const findings = [...results.values()].reduce((sum, result) => sum + result.findings, 0);
  console.log(`\n${findings} findings in ${((performance.now() - began) / 1000).toFixed(0)} s, with --seed ${seed}`);
  if (findings > 0 || interruption.signal.aborted) process.exitCode = 1;
});
