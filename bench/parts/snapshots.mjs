// Pausing and forking. Each part prints its figures, and gives its targets as ratios within this run.
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { compare, heading, row, timed } from "../compare.mjs";
import { startSrtLibrary } from "../srt-library.mjs";

const MIB = 1024 ** 2;
const GUEST_MEMORY = 512 * MIB;
const HELD_MIB = 128;
const TIERS = ["container", "gvisor", "microvm"];

/** Gives `measure` a way to start sandboxes, which all end with it. */
async function withSandboxes(measure) {
  const { Sandbox } = await import("../../dist/index.js");
  const path = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [boxes, snapshots] = [[], []];
  const create = async (isolation, options) => {
    const policy = { profile: "trusted", isolation, workspace: { path }, limits: { memory: GUEST_MEMORY } };
    boxes.push(await Sandbox.create(policy, options));
    return boxes.at(-1);
  };
  const save = async (box) => {
    snapshots.push(await box.snapshot({ expires: "1h" }));
    return snapshots.at(-1);
  };
  try {
    return await measure(create, save);
  } finally {
    await Promise.all(boxes.map((box) => box.close()));
    await Promise.all(snapshots.map((snapshot) => Sandbox.removeSnapshot(snapshot)));
    rmSync(path, { recursive: true });
  }
}

function resumer(box) {
  const echo = box.spawn(["cat"]);
  return async () => {
    await box.pause();
    const milliseconds = await timed(async () => {
      await box.resume();
      echo.stdin.write("?");
      await once(echo.stdout, "data");
    });
    return 1000 * milliseconds;
  };
}

export async function resume() {
  heading("In-place resume: from the call to the answer of a process that was paused");
  const srt = await startSrtLibrary();
  return withSandboxes(async (create) => {
    const routes = { "srt's library, one command": async () => 1000 * (await srt.time()) };
    for (const tier of TIERS) routes[tier] = resumer(await create(tier));
    const [base, ...figures] = await compare(routes, 21, "µs", (measure) => measure());
    return TIERS.map((tier, n) => ({ name: `resume on ${tier} / srt's command`, ratio: figures[n] / base, most: 0.5 }));
  }).finally(srt.close);
}

function readProcess(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    return "";
  }
}

/** In MiB, of all that this process has started. A page that several processes share counts once. */
function memoryBelow() {
  const family = new Set([`${process.pid}`]);
  const parents = readdirSync("/proc").map((pid) => [pid, /^PPid:\s*(\d+)/m.exec(readProcess(pid, "status"))?.[1]]);
  for (const known of family) for (const [pid, parent] of parents) if (parent === known && Number(pid)) family.add(pid);
  const sizes = [...family].slice(1).map((pid) => /^Pss:\s*(\d+)/m.exec(readProcess(pid, "smaps_rollup"))?.[1] ?? 0);
  return sizes.reduce((total, size) => total + size / 1024, 0);
}

/** Fills memory, and reads all of it again for each line that it finds in the pipe. */
const HOLDER = `
import os, zlib
data = os.urandom(${HELD_MIB} << 20)
os.mkfifo("/dev/shm/ask"); os.mkfifo("/dev/shm/answer")
print(flush=True)
while True:
    open("/dev/shm/ask").read()
    open("/dev/shm/answer", "w").write(str(zlib.crc32(data)))
`;

function secondFork(tier) {
  return withSandboxes(async (create, save) => {
    const box = await create(tier);
    await once(box.spawn(["python3", "-c", HOLDER]).stdout, "data");
    let from;
    row(`${tier}: a snapshot`, await timed(async () => (from = await save(box))), "ms");
    await box.close();
    const totals = [];
    for (const name of ["first", "second"]) {
      let fork;
      row(`${tier}: starting the ${name} fork`, await timed(async () => (fork = await create(tier, { from }))), "ms");
      await fork.exec(["sh", "-c", "echo > /dev/shm/ask; cat /dev/shm/answer"]);
      totals.push(memoryBelow());
      row(`${tier}: memory with the ${name} fork`, totals.at(-1), "MiB");
    }
    return ((totals[1] - totals[0]) * MIB) / GUEST_MEMORY;
  });
}

export async function fork() {
  heading(`Forks of a guest of ${GUEST_MEMORY / MIB} MiB, whose process holds ${HELD_MIB} MiB and reads it in each`);
  return [
    { name: "a second gVisor fork's memory / the guest's", ratio: await secondFork("gvisor"), most: 0.3 },
    { name: "a second microVM fork's memory / the guest's", ratio: await secondFork("microvm"), most: 0.3 },
  ];
}
