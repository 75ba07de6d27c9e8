// The server under load, through E2B's control plane. BENCH_SANDBOXES sets a smaller size for a trial.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { CLI } from "../../scripts/lib/process.mjs";
import { compare, heading, row } from "../compare.mjs";
import { startSrtLibrary } from "../srt-library.mjs";

const sized = (usual) => Number(process.env.BENCH_SANDBOXES ?? usual);

async function withServer(isolation, measure, flags = []) {
  const { Sandbox } = await import("e2b");
  const home = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const { PATH, HOME, XDG_RUNTIME_DIR } = process.env;
  const args = [CLI, "serve", "--port", "0", "--profile", "trusted", "--isolation", isolation, "--json", ...flags];
  const env = { PATH, HOME, XDG_RUNTIME_DIR, COFFERDAM_HOME: home };
  const server = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "ignore"] });
  const closed = once(server, "close");
  const boxes = [];
  try {
    const [line] = await Promise.race([once(createInterface(server.stdout), "line"), closed]);
    const { url, key, metricsUrl } = JSON.parse(line);
    const create = async () => {
      const box = await Sandbox.create({ apiUrl: url, sandboxUrl: url, apiKey: key, timeoutMs: 3_600_000 });
      boxes.push(box);
      return box;
    };
    return await measure(create, { pid: server.pid, metricsUrl });
  } finally {
    for (const box of boxes) await box.kill();
    server.kill();
    await closed;
    rmSync(home, { recursive: true, force: true });
  }
}

/** From `create` to the first byte of a command's output. The pool is full before, and again after, so that its filling is in no one's time. */
async function firstOutput(create, metricsUrl) {
  const isFull = async () => /^cofferdam_pool_ready\S* 1$/m.test(await (await fetch(metricsUrl)).text());
  const filled = async () => {
    while (!(await isFull())) await sleep(50);
    await sleep(100);
  };
  await filled();
  const began = performance.now();
  const box = await create();
  const heard = [];
  await box.commands.run("echo ok", { onStdout: () => void heard.push(performance.now()) });
  await box.kill();
  await filled();
  return heard[0] - began;
}

const withPool = (isolation, use) =>
  withServer(isolation, (create, { metricsUrl }) => use(() => firstOutput(create, metricsUrl)), [
    "--pool=1",
    "--metrics-port=0",
  ]);

export async function served() {
  heading("From the e2b package's create to a command's first output, with a warm pool");
  const srt = await startSrtLibrary();
  const measure = (container, gvisor) => {
    const routes = { "srt, one command from its library": srt.time, container, gVisor: gvisor };
    return compare(routes, sized(41), "ms", (time) => time(), 25);
  };
  const [command, container, gvisor] = await withPool("container", (first) =>
    withPool("gvisor", (second) => measure(first, second)),
  ).finally(() => srt.close());
  return [
    { name: "served from a pool of containers / srt's command", ratio: container / command, most: 1 },
    { name: "served from a pool on gVisor / srt's command", ratio: gvisor / command, most: 2 },
  ];
}

function burst(isolation, count) {
  return withServer(isolation, async (create) => {
    const began = performance.now();
    const results = await Promise.allSettled(Array.from({ length: count }, create));
    row(`${isolation}: until the last of them exists`, performance.now() - began, "ms");
    let working = 0;
    for (const { value, reason } of results) {
      if (!value) console.log(`  failed: ${reason.message}`);
      else if ((await value.commands.run("echo ok")).stdout === "ok\n") working++;
    }
    return { name: `${isolation}: working / asked for, of ${count} at once`, ratio: working / count, least: 1 };
  });
}

export async function creations() {
  heading(`${sized(100)} creations at once, with no pool and the client's own patience`);
  return [await burst("container", sized(100)), await burst("gvisor", sized(100))];
}

function read(path) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

const mebibytes = (text, field) => Number(new RegExp(`^${field}:\\s*(\\d+)`, "m").exec(text)?.[1] ?? 0) / 1024;

/** In MiB. A page that several processes share counts once. The kernel's figure is the whole machine's. */
function memoryOf(server) {
  const family = new Set([`${server}`]);
  const pids = readdirSync("/proc").filter(Number);
  const parents = pids.map((pid) => [pid, /^PPid:\s*(\d+)/m.exec(read(`/proc/${pid}/status`))?.[1]]);
  for (const known of family) for (const [pid, parent] of parents) if (parent === known) family.add(pid);
  const [own, ...others] = [...family].map((pid) => mebibytes(read(`/proc/${pid}/smaps_rollup`), "Pss"));
  const sum = (sizes) => sizes.reduce((total, size) => total + size, 0);
  const kernel = ["SUnreclaim", "KernelStack", "PageTables", "Percpu"].map((name) =>
    mebibytes(read("/proc/meminfo"), name),
  );
  return { "the server": own, "their processes": sum(others), "the kernel": sum(kernel) };
}

export function idle() {
  const count = sized(200);
  heading(`${count} idle container sandboxes, each of which has run a command`);
  return withServer("container", async (create, { pid }) => {
    const used = async () => (await create()).commands.run("true");
    await used();
    const before = memoryOf(pid);
    for (let made = 0; made < count; made++) await used();
    await sleep(2000);
    let total = 0;
    for (const [name, size] of Object.entries(memoryOf(pid))) {
      total += (size - before[name]) / count;
      row(`for each, in ${name}`, ((size - before[name]) / count) * 1024, "KiB");
    }
    return [{ name: "an idle container sandbox / 5 MiB", ratio: total / 5, most: 1 }];
  });
}
