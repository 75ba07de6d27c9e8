/** What is particular to a pod. scripts/test.mjs runs the conformance suite for the rest. */
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { CLI, cli, directory, on, STATE, start, startCli } from "../conformance/harness.ts";
import { upstream } from "../egress/gateway.ts";
import { listen } from "../support/upstream.ts";
import {
  describeOnNode,
  dial,
  expectNothingLeft,
  kubectl,
  NODE,
  namespaceOf,
  objectsOf,
  PATIENT,
  pod,
  podOf,
  SETTINGS,
} from "./node.ts";

const SECRET = "made-up-secret-5678";
const settingsFile = () => join(directory({ "cluster.json": JSON.stringify(SETTINGS) }), "cluster.json");

describeOnNode("a sandbox in a pod", () => {
  let box: Awaited<ReturnType<typeof pod>>;
  beforeAll(async () => {
    const path = directory({ kept: "1\n", ".env": SECRET });
    box = await pod(
      { tenant: "one", workspace: { path }, limits: { memory: "256MiB", cpus: 0.5, pids: 20 } },
      {},
      { shared: true },
    );
  });

  test("its namespace enforces `restricted`, which our own audit finds that it meets", async () => {
    const made = await podOf("one", box);
    const report = await cli([
      "audit",
      "--pss",
      "restricted",
      "--json",
      directory({ "pod.json": JSON.stringify(made) }),
    ]);
    expect(JSON.parse(report.stdout)).toMatchObject({ files: [{}], findings: [] });
    const bare = kubectl([
      "run",
      "bare",
      "--namespace",
      namespaceOf("one"),
      "--image",
      "local/busybox:1",
      "--dry-run=server",
    ]);
    await expect(bare, "the control").rejects.toThrow(/violates PodSecurity "restricted/);
    expect(made.spec.activeDeadlineSeconds).toBeGreaterThan(3600);
    expect(made.spec.containers[1].resources.limits).toMatchObject({ cpu: "500m", memory: "268435456" });
  });

  test("it has no token, service link or hidden file, and nothing of it goes to the node's log", async () => {
    const { stdout } = await box.sh("ls -A . /var/run/secrets/kubernetes.io; env | grep -E 'KUBE|FROM_IMAGE'; whoami");
    expect(stdout).toBe(".:\nkept\nFROM_IMAGE=yes\nagent\n");
    const { name } = (await podOf("one", box)).metadata;
    expect(await kubectl(["logs", name, "--namespace", namespaceOf("one"), "--all-containers"])).toBe("");
  });

  test("past its helper it reaches only the gateway's port, which serves nobody without the run's token", async () => {
    const other = await listen(createServer(), NODE);
    onTestFinished(other.close);
    expect((await start(dial(NODE, other.port)).done).exitCode, "the control").toBe(0);
    expect((await box.exec(dial(NODE, other.port))).exitCode).toBe(1);

    const policies = await objectsOf("one", "networkpolicies");
    const [{ port }] = policies.flatMap(({ spec }) => spec.egress?.[0].ports ?? []);
    expect((await box.exec(dial(NODE, port))).exitCode).toBe(0);
    const before = box.events().length;
    const greeting = Buffer.concat([Buffer.alloc(32), Buffer.of(127, 19, 0, 1, 0, 80)]);
    expect(await text(connect(port, NODE).end(greeting))).toBe("");
    expect(box.events()).toHaveLength(before);
    await box.sh("curl http://127.19.0.1/");
    expect(box.events(), "the control").toContainEqual(
      expect.objectContaining({ decision: "deny", target: "127.19.0.1:80" }),
    );
  });

  test("a fork fails at the limit on processes, and its changes can be fetched even then", async () => {
    const code = `import os, sys\nopen("late", "w"); n = 0\ntry:\n  while n < 40:\n    if os.fork() == 0: sys.stdin.read(); os._exit(0)\n    n += 1\nexcept OSError: print(n, flush=True)\nsys.stdin.read()`;
    const forks = box.spawn(["python3", "-c", code]);
    expect(Number(await once(forks.stdout, "data"))).toBeOneOf([18, 19]);
    expect(await box.changes()).toMatchObject([{ path: "late" }]);
    forks.stdin.end();
    await forks.exited;
    await expect(box.snapshot()).rejects.toThrow(/cannot be saved or forked/);
  });

  test("by default it runs under gVisor, reaches an allowed host with a credential, and is refused another", async () => {
    const [api, other] = [await upstream(), await upstream({ host: "other.example.test" })];
    vi.stubEnv("POD_KEY", SECRET);
    const egress = { ...api.egress, pin: { "*.example.test": "127.0.0.1" } };
    const credentials = { KEY: { from: "env:POD_KEY", hosts: [api.authority] } };
    const own = await pod({ profile: "generated", isolation: "gvisor", tenant: "two", egress, credentials });
    expect(await own.files.read("/proc/version")).not.toBe(readFileSync("/proc/version", "utf8"));
    const opening = await own.sh(
      "sleep 9 & for fd in $!/fd/2 1/fd/0 1/fd/1; do (: > /proc/$fd); echo $?; done; kill $!",
    );
    expect(opening.stdout, "a program's pipe opens, and the guest's channel does not").toMatch(/^0\n[12]\n[12]\n$/);
    const { stdout } = await own.sh(
      `curl -sS -H "Authorization: Bearer $KEY" ${api.url}/; curl -sS https://${other.host}/; env | tee new`,
    );
    expect(stdout).toMatch(/^ok.*no rule allows it/);
    expect(stdout + JSON.stringify(await objectsOf("two", "pods,networkpolicies,leases,secrets"))).not.toContain(
      SECRET,
    );
    expect(api.requests).toMatchObject([{ headers: { authorization: `Bearer ${SECRET}` } }]);
    expect(await own.close()).toMatchObject({ isolation: "gvisor", changes: [{ path: "new" }], warnings: [] });
    await expectNothingLeft("two");
  });

  test("a warm pod serves one sandbox, and a program that holds some still exits and removes them", async () => {
    const script = `import { Sandbox } from ${JSON.stringify(join(CLI, "../index.js"))};
      const kubernetes = ${JSON.stringify({ ...SETTINGS, warm: 1 })}, policy = { profile: "trusted", tenant: "warm" };
      for (let warm = 0, slow; warm < 2; warm += !slow) {
        slow = false;
        const box = await Sandbox.create(policy, { kubernetes, onProgress: () => (slow = true) });
        const { stdout } = await box.exec(["sh", "-c", "echo $COFFERDAM_RUN >> /tmp/runs; cat /tmp/runs"]);
        if (stdout !== box.id + "\\n") throw new Error("a pod was used twice");
        await box.close();
      }`;
    const { done } = start([process.execPath, "--input-type=module", "-e", script], { cwd: directory() });
    expect(await done).toMatchObject({ exitCode: 0, stderr: "" });
    await expectNothingLeft("warm");
  });

  test("G10: it ends with its supervisor; the next command removes it, and any supervisor what else was left", async () => {
    const options = { cwd: directory(), env: { COFFERDAM_KUBERNETES: settingsFile() }, input: null };
    const live = startCli(
      ["run", ...on("container"), "--tenant", "crash", "--", "sh", "-c", "echo 1 >kept; echo up; sleep 600"],
      options,
    );
    await live.until("up");
    await expect.poll(() => existsSync(join(STATE, "last/workspace/upper-0/kept")), PATIENT).toBe(true);
    live.child.kill("SIGKILL");
    const phases = async () => (await objectsOf("crash", "pods")).map(({ status }) => status.phase);
    await expect.poll(phases, PATIENT).toEqual([expect.stringMatching(/Succeeded|Failed/)]);
    await cli(["ps"]);
    expect(await phases()).toEqual([]);
    expect((await cli(["diff", "last", "--stat"])).stdout).toBe("A kept\n");

    const [{ metadata }] = await objectsOf("crash", "leases");
    const aged = JSON.stringify({ spec: { renewTime: "2020-01-01T00:00:00.000000Z" } });
    await kubectl(["patch", "lease", metadata.name, "--namespace", namespaceOf("crash"), "--type=merge", "-p", aged]);
    await expect(pod({ tenant: "crash", isolation: "microvm" }, { startTimeout: "61s" })).rejects.toThrow(
      /RuntimeClass "kata"/,
    );
    await expectNothingLeft("crash");
    expect(await objectsOf("one", "leases"), "a live one stays").toHaveLength(1);
  });

  test("the kill switch ends it though its supervisor is stopped", async () => {
    const options = { cwd: directory(), env: { COFFERDAM_KUBERNETES: settingsFile() }, input: null };
    const live = startCli(
      ["run", ...on("container"), "--tenant", "wedged", "--", "sh", "-c", "echo up; sleep 600"],
      options,
    );
    await live.until("up");
    live.child.kill("SIGSTOP");
    expect(JSON.parse((await cli(["kill", "--tenant", "wedged", "--json"])).stdout)).toMatchObject([
      { forced: true, problems: [] },
    ]);
    expect(await objectsOf("wedged", "pods")).toEqual([]);
    live.child.kill("SIGCONT");
    expect(await live.done).toMatchObject({ exitCode: 137, stderr: expect.stringContaining("killed") });
    await expectNothingLeft("wedged");
  });
});
