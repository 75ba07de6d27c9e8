import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { namespaceOf } from "../../src/isolation/kubernetes/objects.ts";
import { kubernetesSettings } from "../../src/policy/kubernetes.ts";
import { directory, Sandbox } from "../conformance/harness.ts";

/** A refusal that comes too late would complain of this file. */
const kubernetes = { kubeconfig: join(directory(), "missing"), helperImage: "helper", image: "tools" };
const read = (text) => kubernetesSettings(join(directory({ "cluster.yaml": text }), "cluster.yaml"));

test("settings are read as people save them, and a mistake is named with its line", () => {
  expect(read("\ufeff# ours\r\nhelperImage: a:1\r\n\r\nwarm: 2\r\n")).toEqual(read("helperImage: a:1\nwarm: 2"));
  expect(() => read("helperImage: a:1\nwram: 2")).toThrow(/cluster.yaml:2.*\n.*"warm"/);
  expect(() => read("helperImage: a:1\ngateway: { address: gateway.example.test }")).toThrow(/no IP address/);
});

test.each([
  [{ isolation: "wasm" }, /the wasm tier/],
  [{ profile: "research", image: "a" }, /research profile/],
  [{ image: "a", root: true }, /cannot have root/],
  [{ mounts: [directory()] }, /read-only mounts/],
  [{ home: "kept" }, /home that persists/],
  [{ tripwires: { decoys: { read: "kill" } } }, /reading a decoy/],
  [{ tripwires: { rules: [{ when: { type: "syscall" }, action: "kill" }] } }, /syscall events/],
  [{ publish: ["0:80"] }, /port 80 cannot be published/],
  [{ kubernetes }, /kubernetes: unknown key/],
  [{}, /cannot read the kubeconfig/],
])("%j is refused before the cluster is asked", async (policy, reason) => {
  await expect(Sandbox.create({ ...policy, workspace: { path: directory() } }, { kubernetes })).rejects.toThrow(reason);
});

test("every tenant gets a valid namespace, and no two the same", () => {
  const tenant = fc.oneof(fc.stringMatching(/^[aA][aA_.-]{0,3}$/), fc.stringMatching(/^[A-Za-z0-9][\w.-]{0,62}$/));
  const property = fc.property(fc.uniqueArray(tenant, { minLength: 20 }), (tenants) => {
    const names = tenants.map((each) => namespaceOf("p".repeat(30), each));
    for (const name of names) expect(name).toMatch(/^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$/);
    expect(new Set(names).size).toBe(tenants.length);
  });
  fc.assert(property, { seed: 9 });
});
