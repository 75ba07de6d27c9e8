// Creating a sandbox on the lab's node, beside a bare pod there. This file runs itself again, inside the lab.
import { execFileSync, spawn } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { ROOT, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading, row } from "../compare.mjs";

const SELF = fileURLToPath(import.meta.url);
const [ROUNDS, SECONDS] = [9, 45];
/** Held at once, and started in fours. */
const HELD = 12;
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

/** All writes of pods and events so far, whoever made them: the scheduler and the kubelet too. */
function clusterWrites() {
  const args = ["--kubeconfig", SETTINGS.kubeconfig, "get", "--raw", "/metrics"];
  const metrics = execFileSync("kubectl", args, { encoding: "utf8", maxBuffer: 1 << 26 });
  const writes = /^apiserver_request_total\{.*resource="(?:pods|events)".*verb="(?:POST|PUT|PATCH|DELETE)".* (\d+)$/gm;
  return [...metrics.matchAll(writes)].reduce((sum, [, count]) => sum + Number(count), 0);
}

/** What each further sandbox costs its supervisor and the cluster. */
async function costs(create) {
  const use = async () => {
    const box = await create(0);
    await box.exec(["curl", "https://denied.example.test/"]);
    return box;
  };
  const held = () => {
    globalThis.gc();
    return { rss: process.memoryUsage.rss(), descriptors: readdirSync("/proc/self/fd").length };
  };
  await (await use()).close();
  await sleep(2000);
  let calls = 0;
  // A lease and a watch are the tenant's, however many sandboxes it has.
  subscribe("http.client.request.start", ({ request }) => {
    calls += !/leases|labelSelector/.test(request.path);
  });
  const [writes, before, boxes] = [clusterWrites(), held(), []];
  while (boxes.length < HELD) boxes.push(...(await Promise.all(Array.from({ length: 4 }, use))));
  const after = held();
  const each = (key) => (after[key] - before[key]) / HELD;
  row("the supervisor's resident memory, for each", each("rss") / 1024, "KiB");
  row("its descriptors, for each", each("descriptors"), "");
  await Promise.all(boxes.map((box) => box.close()));
  await sleep(2000);
  row("its API calls for each, from create to close", calls / HELD, "");
  const written = (clusterWrites() - writes) / HELD;
  row("everyone's writes of pods and events, for each", written, "");

  heading("Worked out from those, for 100,000 sandboxes that each last ten minutes");
  const [count, starts] = [100_000, 100_000 / 600];
  row("the supervisors' memory, together", (each("rss") * count) / 2 ** 30, "GiB");
  row("their descriptors", Math.round(each("descriptors") * count), "");
  row("their API calls", (calls / HELD) * starts, "/s");
  row("everyone's writes of pods and events", written * starts, "/s");
}

async function measure(directory) {
  process.env.COFFERDAM_HOME = join(directory, "state");
  const { Sandbox } = await import("../../dist/index.js");
  const policy = { profile: "trusted", tenant: "bench", workspace: { path: mkdtempSync(join(directory, "work-")) } };
  const create = (warm, onProgress) => Sandbox.create(policy, { kubernetes: { ...SETTINGS, warm }, onProgress });
  // A tenant's first sandbox also makes its namespace, and proves the canary.
  const first = await Promise.all([create(0), create(2)]);
  const routes = {
    "a bare pod, to ready": await barePods(),
    "a cold create": () => create(0),
    "a warm create": () => create(2, () => console.log("  a warm pod was not ready, and that start counts as it came")),
  };
  let rest = 2500;
  const time = async (route) => {
    // The kubelet looks at its containers once a second, so each start falls at another point of that.
    await sleep(rest + 1000 * Math.random());
    const began = performance.now();
    const made = await route();
    const took = performance.now() - began;
    await made.close();
    // The pod that replaces a warm one must not slow the next route.
    rest = route === routes["a warm create"] ? 2500 : 700;
    return took;
  };
  const [bare, cold, warm] = await compare(routes, ROUNDS, "ms", time, SECONDS);
  await costs(create);
  await Promise.all(first.map((box) => box.close()));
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
