/**
 * The real API server, holding agent-sandbox's own CRDs, validates all that we write. The controller cannot be built
 * here, so each test makes the pod that its source says it would.
 */
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { describeOnNode, expectNothingLeft, kubectl, namespaceOf, objectsOf, PATIENT, pod } from "./node.ts";

const CRDS = fileURLToPath(new URL("../../../shared/data/agent-sandbox-crds", import.meta.url));

async function first(tenant, kind) {
  await expect.poll(() => objectsOf(tenant, kind), PATIENT).toHaveLength(1);
  return (await objectsOf(tenant, kind))[0];
}

async function make({ apiVersion, kind, metadata: { name, namespace, uid } }, object) {
  const metadata = { ...object.metadata, namespace, ownerReferences: [{ apiVersion, kind, name, uid }] };
  return JSON.parse(await kubectl(["create", "-f", "-", "-o", "json"], { ...object, metadata }));
}

function makePod(sandbox) {
  const [{ name }, { metadata, spec }] = [sandbox.metadata, sandbox.spec.podTemplate];
  const labels = { ...metadata.labels, "agents.x-k8s.io/sandbox-name-hash": name };
  return make(sandbox, { apiVersion: "v1", kind: "Pod", metadata: { name, labels }, spec });
}

describeOnNode("with agent-sandbox's resources", () => {
  beforeAll(async () => {
    if (!existsSync(CRDS)) return;
    await kubectl(["apply", "--server-side", "-f", CRDS]);
    await kubectl(["wait", "--for=condition=Established", "-f", CRDS]);
  });
  beforeEach(({ skip }) => skip(!existsSync(CRDS), "needs agent-sandbox's CRDs in ../shared/data"));

  test("a Sandbox is made, to be deleted and not retained, and its pod runs the workload", async () => {
    const starting = pod({ tenant: "direct" }, { agentSandbox: undefined });
    const sandbox = await first("direct", "sandboxes");
    expect(sandbox.spec).toMatchObject({ shutdownPolicy: "Delete", shutdownTime: expect.any(String), service: false });
    await makePod(sandbox);
    const box = await starting;
    expect((await box.sh("echo hello")).stdout).toBe("hello\n");
    await kubectl(["delete", "pods", "--all", "--namespace", namespaceOf("direct"), "--wait=false"]);
    expect(await box.ended).toMatchObject({ ending: "failed", detail: expect.stringContaining("deleted") });
    await expectNothingLeft("direct", "sandboxes,pods,leases,networkpolicies");
  });

  test("with warm pods, a claim is made on a pool whose template opens no egress", async () => {
    const starting = pod({ tenant: "claimed", isolation: "gvisor" }, { agentSandbox: undefined, warm: 2 });
    const claim = await first("claimed", "sandboxclaims");
    const [pool, template] = [await first("claimed", "sandboxwarmpools"), await first("claimed", "sandboxtemplates")];
    expect(claim.spec).toMatchObject({
      lifecycle: { shutdownPolicy: "Delete" },
      warmPoolRef: { name: pool.metadata.name },
    });
    expect(pool.spec).toMatchObject({ replicas: 2, sandboxTemplateRef: { name: template.metadata.name } });
    expect(template.spec.networkPolicyManagement).toBe("Unmanaged");

    const { podTemplate } = template.spec;
    const pooled = {
      apiVersion: "agents.x-k8s.io/v1beta1",
      kind: "Sandbox",
      metadata: { name: "pooled" },
      spec: { podTemplate },
    };
    await makePod(await make(claim, pooled));
    const status = ["--subresource=status", "--type=merge", "-p", '{"status":{"sandbox":{"name":"pooled"}}}'];
    await kubectl(["patch", "sandboxclaim", claim.metadata.name, "--namespace", namespaceOf("claimed"), ...status]);
    const box = await starting;
    expect((await box.sh("echo hello")).stdout).toBe("hello\n");
    await box.close();
    expect(await objectsOf("claimed", "sandboxclaims")).toEqual([]);
  });

  test("resources that no controller serves give a refusal in time", async () => {
    await expect(pod({ tenant: "idle" }, { agentSandbox: undefined, startTimeout: "1s" })).rejects.toThrow(
      /agentSandbox: false/,
    );
    await expectNothingLeft("idle", "sandboxes,leases,networkpolicies");
  });
});
