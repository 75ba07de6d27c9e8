// How soon a command runs, beside the peers and the bare engines.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT } from "../../scripts/lib/process.mjs";
import { IMAGE, missingLab, startLab } from "../../test/support/lab/start.mjs";
import { heading, keep, sample } from "../compare.mjs";
import { startSrtLibrary } from "../srt-library.mjs";
import { startWorker } from "../worker.mjs";

const ROUNDS = 31;
/** The kernel takes a network namespace down after its last process has gone, and the next route must not pay for that. */
const SETTLE_MS = 60;

const [CONTAINER, GVISOR, DOCKER] = ["Cofferdam, container", "Cofferdam, gVisor", "docker run --rm"];
const [CREATED, POOLED, COMMAND] = [
  "Cofferdam, a new container",
  "Cofferdam, a container from a pool",
  "srt, one command",
];
const [EXEC, SPAWN] = ["Cofferdam, exec in a live container", "Node's own spawn, no sandbox"];

function bareEngines({ directory }) {
  const who = process.geteuid() === 0 ? "--ignore-cgroups" : "--rootless";
  const runsc = ["runsc", who, "--network=none", `--root=${directory}/runsc`, "do"];
  const bubblewrap = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc".split(" ");
  const least = [process.execPath, join(ROOT, "bench/least.mjs")];
  return {
    "bare runsc, no network": { launcher: runsc },
    "bare runsc, from a minimal Node program": { launcher: [...least, ...runsc] },
    "bare bubblewrap, no network": { launcher: bubblewrap },
    "bare bubblewrap, from the same": { launcher: [...least, ...bubblewrap] },
    "bare Node (node -e 0)": { launcher: [process.execPath, "-e", "0"] },
  };
}

async function commandLines(stage) {
  heading("A cold start of each command line, to the end of `true`. Cofferdam and srt allow one host.");
  const missing = missingLab("docker");
  if (missing) console.log(`  docker run is left out: it ${missing}`);
  const lab = missing ? undefined : await startLab("docker");
  const routes = {
    [CONTAINER]: stage.inspected("container"),
    [GVISOR]: stage.inspected("gvisor"),
    srt: stage.srtProxy,
    ...(lab && { [DOCKER]: { launcher: [...lab.docker, "run", "--rm", IMAGE] } }),
    ...bareEngines(stage),
  };
  const time = async (route) => {
    await sleep(SETTLE_MS);
    const began = performance.now();
    await stage.output(route, ["true"]);
    return performance.now() - began;
  };
  try {
    // A first run makes keys and reads programs from the disk.
    for (const route of Object.values(routes)) await time(route);
    return await sample(routes, ROUNDS, "ms", time, 60);
  } finally {
    await lab?.close();
  }
}

async function libraries() {
  const [srt, ours] = [await startSrtLibrary(), await startWorker(join(ROOT, "bench/library.mjs"))];
  try {
    heading("From a library: Cofferdam to the first output of `echo`, and srt to the end of `true`");
    const routes = { [CREATED]: () => ours.time("create"), [POOLED]: () => ours.time("take"), [COMMAND]: srt.time };
    const starts = await sample(routes, 2 * ROUNDS, "ms", (time) => sleep(SETTLE_MS).then(() => time()), 25);
    heading("`echo` to its end, with its output");
    return [starts, await sample({ [EXEC]: "exec", [SPAWN]: "spawn" }, 10 * ROUNDS, "ms", ours.time)];
  } finally {
    await Promise.all([srt.close(), ours.close()]);
  }
}

export async function start(stage) {
  const cold = await commandLines(stage);
  const [starts, execs] = await libraries();
  const panels = {
    "A cold start from the command line": cold,
    "A new sandbox from the library": starts,
    "One more command": execs,
  };
  keep({ panels });
  const all = { ...cold, ...starts, ...execs };
  const target = (name, ours, theirs, most) =>
    theirs in all ? [{ name, ratio: all[ours].median / all[theirs].median, most }] : [];
  return [
    target("cold start on the container / srt's", CONTAINER, "srt", 0.33),
    target("cold start on gVisor / srt's", GVISOR, "srt", 0.8),
    target("cold start on gVisor / docker run", GVISOR, DOCKER, 0.75),
    target("create to first output / srt's command", CREATED, COMMAND, 0.7),
    target("the same from a pool / srt's command", POOLED, COMMAND, 0.15),
    target("exec in a live container / Node's spawn", EXEC, SPAWN, 1.5),
  ].flat();
}
