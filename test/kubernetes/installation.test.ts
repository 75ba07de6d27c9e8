/** The manifests, applied as printed. The server runs in its own pod, with its service account's rights and no others. */
import { execFile, execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Agent, fetch } from "undici";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { cli, directory } from "../conformance/harness.ts";
import { makeCertificates } from "../support/upstream.ts";
import { describeOnNode, expectNothingLeft, kubectl, namespaceOf, objectsOf, SETTINGS } from "./node.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const HOME = namespaceOf("server");
const KEY = `e2b_${"ab".repeat(20)}`;
const ACCOUNT = `--as=system:serviceaccount:${HOME}:cofferdam`;
const CONFIG = {
  drain: "1ms",
  listen: { names: ["server.example.test"] },
  kubernetes: { namespacePrefix: SETTINGS.namespacePrefix, helperImage: SETTINGS.helperImage, agentSandbox: false },
  tenants: { acme: { ceiling: { profile: "trusted" } } },
};

const create = (kind, name, rest) =>
  kubectl(["create", "--namespace", HOME, "-f", "-"], { apiVersion: "v1", kind, metadata: { name }, ...rest });

/**
 * The lab has no provisioner. This is a volume as the kubelet leaves one for an fsGroup. It also shows this build to the
 * lab's image, since one of its own would take longer to import than all the rest.
 */
function provideVolume() {
  const path = `/run/lab/${HOME}`;
  mkdirSync(path);
  chownSync(path, 0, 1000);
  chmodSync(path, 0o2770);
  for (const name of ["dist", "node_modules"])
    execFileSync("mount", ["--bind", "-o", "ro,X-mount.mkdir", join(ROOT, name), `${path}/build/${name}`]);
  symlinkSync("dist/cofferdam.cjs", `${path}/build/cofferdam`);
  const claimRef = { namespace: HOME, name: "state-cofferdam-0" };
  const spec = { capacity: { storage: "100Gi" }, accessModes: ["ReadWriteOnce"], hostPath: { path }, claimRef };
  return create("PersistentVolume", HOME, { spec });
}

async function serverPod() {
  const [{ status } = {}] = await objectsOf("server", "pods");
  return { address: status?.podIP, ...status?.containerStatuses?.[0] };
}

const inServer = (...command) => kubectl(["exec", "--namespace", HOME, "cofferdam-0", "--", ...command]);
const doctor = (...args) => inServer("sh", "-c", `cofferdam doctor container ${args.join(" ")}; echo "exit $?"`);

describeOnNode("the server, installed from its manifests", () => {
  let call;
  beforeAll(async () => {
    const config = join(directory({ "server.json": JSON.stringify(CONFIG) }), "server.json");
    const flags = ["--config", config, "--namespace", HOME, "--image", SETTINGS.image];
    const file = join(directory({ all: (await cli(["kubernetes", "manifests", ...flags])).stdout }), "all");
    const { ca, cert, key } = await makeCertificates(["server.example.test"]);
    // As the manual has it: the secrets come first.
    await kubectl(["create", "namespace", HOME, "--save-config"]);
    await Promise.all([
      create("Secret", "cofferdam", {
        stringData: { COFFERDAM_API_KEY: KEY, PATH: "/var/lib/cofferdam/build:/usr/bin" },
      }),
      create("Secret", "cofferdam-tls", { stringData: { "tls.crt": `${cert}`, "tls.key": `${key}` } }),
      provideVolume(),
    ]);
    await kubectl(["apply", "--validate=strict", "--warnings-as-errors", "-f", file]);
    const isReady = async () => expect(await serverPod()).toMatchObject({ ready: true });
    await vi.waitFor(isReady, { timeout: 150_000, interval: 2000 });
    const { address } = await serverPod();
    const dispatcher = new Agent({
      connect: { ca, lookup: (_name, _options, found) => found(null, [{ address, family: 4 }]) },
    });
    call = async (method, path, body?) => {
      const headers = { "x-api-key": KEY, "content-type": "application/json" };
      const url = `https://server.example.test:7420${path}`;
      const response = await fetch(url, { method, headers, body: body && JSON.stringify(body), dispatcher });
      return { status: response.status, body: await response.json().catch(() => undefined) };
    };
  }, 240_000);
  afterAll(() =>
    kubectl(["delete", "statefulset", "cofferdam", "--namespace", HOME, "--wait=false", "--ignore-not-found"]),
  );

  test("doctor, beside the running server, finds every right and a pod that is confined", async () => {
    expect(await doctor("--tenant", "acme")).toMatch(
      /^cluster .*v1\.\d+.*plain pods in .*-acme\ncontainer +works.*\nexit 0/,
    );
    expect(await doctor("--tenant", "stranger")).toMatch(/cannot get namespaces.*\n.*kubernetes manifests.*\nexit 1/);
  });

  test("its account can loosen no tenant's namespace, and touch no other", async () => {
    const namespace = namespaceOf("acme");
    const run = (where) => ["run", "x", "--image=local/busybox:1", "--dry-run=server", "--namespace", where];
    await Promise.all(
      [
        ["label", "namespace", namespace, "pod-security.kubernetes.io/enforce-"],
        ["delete", "resourcequota", "cofferdam", "--namespace", namespace],
        ["get", "secrets", "--namespace", namespace],
        run(HOME),
      ].map((args) => expect(kubectl([ACCOUNT, ...args])).rejects.toThrow(/cannot \w+ resource/)),
    );
    await expect(kubectl([ACCOUNT, ...run(namespace)])).rejects.toThrow(/violates PodSecurity "restricted/);
    expect(await kubectl([ACCOUNT, "get", "pods", "--namespace", namespace]), "the control").toBe("");
  });

  test("it serves a sandbox, and after a crash comes back and removes what that left", async () => {
    const { status, body } = await call("POST", "/v2/sandboxes", { templateID: "base", timeout: 600 });
    expect([status, await objectsOf("acme", "pods")]).toMatchObject([201, [{ status: { phase: "Running" } }]]);
    const id = (await serverPod()).containerID.split("//")[1];
    await promisify(execFile)("ctr", ["-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id]);
    await expect.poll(serverPod, { timeout: 100_000, interval: 2000 }).toMatchObject({ ready: true, restartCount: 1 });
    expect(await objectsOf("acme", "pods")).toEqual([]);
    expect((await call("GET", `/sandboxes/${body.sandboxID}`)).status).toBe(404);
    await kubectl(["delete", "leases", "--all", "--namespace", namespaceOf("acme")]);
    await expectNothingLeft("acme");
  });

  test("it starts nothing in a namespace that has been loosened", async () => {
    const refusal = async () => (await call("POST", "/v2/sandboxes", { templateID: "base" })).body.message;
    await kubectl(["delete", "networkpolicy", "cofferdam-deny-all", "--namespace", namespaceOf("acme")]);
    expect(await refusal()).toMatch(/has lost the NetworkPolicy/);
    await kubectl(["label", "namespace", namespaceOf("acme"), "pod-security.kubernetes.io/enforce-"]);
    expect(await refusal()).toMatch(/has lost the label/);
  });
});
