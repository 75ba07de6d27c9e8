// Creating a sandbox on the lab's node, beside a bare pod there. This file runs itself again, inside the lab.
import { spawn } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { ROOT, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading, row } from "../compare.mjs";

const SELF = fileURLToPath(import.meta.url);
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 9);
const HELD = 2 * ROUNDS;
const SETTINGS = {
  kubeconfig: "/run/lab/kubeconfig",
  helperImage: process.env.COFFERDAM_LAB_HELPER,
  image: "local/tools:1",
  agentSandbox: false,
};

async function barePods() {
  const { CoreV1Api, KubeConfig, Watch } = await import("@kubernetes/client-node");
  const config = new KubeConfig();
  config.loadFromFile(SETTINGS.kubeconfig);
  const [api, ready, namespace] = [config.makeApiClient(CoreV1Api), new Map(), "default"];
  const onChange = (_type, { metadata, status }) =>
    status.conditions?.some((each) => each.type === "Ready" && each.status === "True") && ready.get(metadata.name)?.();
  await new Watch(config).watch(`/api/v1/namespaces/${namespace}/pods`, {}, onChange, () => {});
  return async () => {
    const name = `bare-${process.pid}-${ready.size}`;
    const spec = { containers: [{ name: "bare", image: SETTINGS.image, command: ["sleep", "600"] }] };
    const isReady = new Promise((resolve) => ready.set(name, resolve));
    await api.createNamespacedPod({ namespace, body: { metadata: { name }, spec } });
    await isReady;
    return { close: () => api.deleteNamespacedPod({ namespace, name, gracePeriodSeconds: 0 }) };
  };
}

async function measure(directory) {
  process.env.COFFERDAM_HOME = join(directory, "state");
  const { Sandbox } = await import("../../dist/index.js");
  const policy = { profile: "trusted", tenant: "bench", workspace: { path: mkdtempSync(join(directory, "work-")) } };
  const create = (warm, onProgress) => Sandbox.create(policy, { kubernetes: { ...SETTINGS, warm }, onProgress });
  const missed = () => {
    throw new SetupError("the warm pod was not ready: the machine is too busy to measure this");
  };
  // A tenant's first sandbox also makes its namespace, and proves the canary.
  const held = [await create(0), await create(2)];
  const routes = {
    "a bare pod, to ready": await barePods(),
    "a cold create": () => create(0),
    "a warm create": () => create(2, missed),
  };
  const [bare, cold, warm] = await compare(
    routes,
    ROUNDS,
    "ms",
    async (route) => {
      // The kubelet looks at its containers once a second, so each start falls at another point of that.
      await sleep(3000 + 1000 * Math.random());
      const began = performance.now();
      const made = await route();
      const time = performance.now() - began;
      await made.close();
      return time;
    },
    45,
  );

  let calls = 0;
  await sleep(5000);
  subscribe("http.client.request.start", ({ request }) => {
    calls += !/leases|labelSelector/.test(request.path);
  });
  const memory = () => {
    globalThis.gc();
    return process.memoryUsage().heapUsed + process.memoryUsage().external;
  };
  const reach = (box) => box.exec(["curl", "https://denied.example.test/"]);
  await reach(held[0]);
  const [before, more] = [memory(), []];
  while (more.length < HELD) await reach(more[more.push(await create(0)) - 1]);
  row("the supervisor's heap and buffers, for each", (memory() - before) / HELD / 1024, "KiB");
  await Promise.all(more.map((box) => box.close()));
  row("API calls for each, from create to close", calls / HELD, "");
  await Promise.all(held.map((box) => box.close()));
  return { bare, cold, warm };
}

export async function kubernetes() {
  heading("Creating a sandbox on a one-node cluster, under runc");
  if (!process.env.COFFERDAM_LAB || process.getuid() !== 0) {
    console.log(
      "  not run: it needs root, and COFFERDAM_LAB set to a directory that test/support/lab/fetch.sh has filled",
    );
    return [];
  }
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  try {
    const lab = spawn(join(ROOT, "test/support/lab/node.sh"), [process.execPath, "--expose-gc", SELF, directory], {
      stdio: "inherit",
    });
    if ((await once(lab, "exit"))[0] !== 0) throw new SetupError("the measurement in the lab failed");
    const { bare, cold, warm } = JSON.parse(readFileSync(join(directory, "times.json"), "utf8"));
    return [
      { name: "a cold create on Kubernetes / a bare pod", ratio: cold / bare, most: 1.3 },
      { name: "a warm create on Kubernetes / a bare pod", ratio: warm / bare, most: 0.1 },
    ];
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}

if (process.argv[1] === SELF && process.env.COFFERDAM_LAB_NODE) {
  writeFileSync(join(process.argv[2], "times.json"), JSON.stringify(await measure(process.argv[2])));
  process.exit();
}
