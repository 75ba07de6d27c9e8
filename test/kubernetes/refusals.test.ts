/** Each gives Kubernetes' own reason, or ours, and leaves no object behind. */
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { listen } from "../support/upstream.ts";
import { describeOnNode, expectNothingLeft, kubectl, NODE, namespaceOf, pod, podOf } from "./node.ts";

async function expectRefusal(policy, settings, reason) {
  await expect(pod(policy, settings)).rejects.toThrow(reason);
  await expectNothingLeft(policy.tenant);
}

describeOnNode("a pod that cannot be had", () => {
  test("a cluster that enforces no NetworkPolicy", () =>
    expectRefusal({ tenant: "unenforced" }, {}, /does not enforce NetworkPolicy: the pod reached a canary/));

  test("a firewall in front of the canary does not pass for a policy", async () => {
    const nft = (input) => execFileSync("nft", ["-f", "-"], { input });
    nft("table ip firewall { chain in { type filter hook input priority 0; tcp dport 7442 drop; }; }");
    onTestFinished(() => void nft("delete table ip firewall"));
    await expectRefusal(
      { tenant: "unenforced-too" },
      { gateway: { address: NODE, canaryPort: 7442 } },
      /would prove nothing/,
    );
  });

  test("somebody else's namespace, and somebody else's policy in ours", async () => {
    await kubectl(["create", "namespace", namespaceOf("theirs")]);
    await expect(pod({ tenant: "theirs" })).rejects.toThrow(/is not that of the tenant theirs/);
    expect(await kubectl(["get", "networkpolicies", "--namespace", namespaceOf("theirs"), "-o", "name"])).toBe("");
    await kubectl(["annotate", "namespace", namespaceOf("theirs"), "cofferdam/tenant=theirs"]);
    const spec = { podSelector: {}, policyTypes: ["Egress"], egress: [{ ports: [{ protocol: "TCP", port: 25 }] }] };
    const wider = { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata: { name: "mail" }, spec };
    await kubectl(["create", "--namespace", namespaceOf("theirs"), "-f", "-"], wider);
    await expect(pod({ tenant: "theirs" })).rejects.toThrow(/-theirs\/mail allows traffic/);
  });

  test("a tenant's quota", () =>
    expectRefusal({ tenant: "full" }, { quota: { pods: 0 } }, /exceeded quota: cofferdam/));

  test("an unschedulable pod", () =>
    expectRefusal(
      { tenant: "nowhere" },
      { nodeSelector: { disk: "none" }, startTimeout: "3s" },
      /within 3s: Unschedulable: 0\/1 nodes/,
    ));

  test("a failed pull", async () => {
    const registry = await listen(createServer((_request, response) => response.writeHead(404).end()));
    onTestFinished(registry.close);
    const image = `127.0.0.1:${registry.port}/missing:1`;
    await expectRefusal({ tenant: "pull", image }, {}, /(ErrImagePull|ImagePullBackOff): .*missing:1/);
  });

  test("an eviction ends the run with its reason, and the work is kept", async () => {
    const box = await pod({ tenant: "evicted" });
    await box.files.write("kept", "1\n");
    const { name, namespace } = (await podOf("evicted", box)).metadata;
    const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } };
    await kubectl(["create", "--raw", `/api/v1/namespaces/${namespace}/pods/${name}/eviction`, "-f", "-"], eviction);
    const detail = expect.stringContaining("EvictionByEvictionAPI");
    expect(await box.ended).toMatchObject({ ending: "failed", detail, changes: [{ path: "kept" }], warnings: [] });
    await expectNothingLeft("evicted");
  });
});
