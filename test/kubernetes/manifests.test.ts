import { join } from "node:path";
import { expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { manifests } from "../../src/server/installation/index.ts";
import { cli, directory } from "../conformance/harness.ts";

const CHOICES = { namespace: "ours", image: "server:1", replicas: 1, memory: 2 ** 30, storage: 2 ** 30 };
const from = (files, choices = {}) =>
  manifests({ ...CHOICES, config: join(directory(files), "server.yaml"), ...choices });
const find = (items, kind) => items.find((item) => item.kind === kind);

test("with no flags, what is printed passes our own audit, which does read it", async () => {
  const { stdout } = await cli(["kubernetes", "manifests"]);
  const audit = (text) => cli(["audit", "--pss", "restricted", "--json", directory({ "all.yaml": text })]);
  expect(JSON.parse((await audit(stdout)).stdout)).toMatchObject({ files: [{}], findings: [] });
  const loosened = await audit(stdout.replace("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true"));
  expect(loosened.exitCode, "the control").toBe(1);
});

test("a name that kubectl would take for a boolean stays a name", async () => {
  const file = join(directory({ "server.yaml": "tenants: { no: {} }" }), "server.yaml");
  const { stdout } = await cli(["kubernetes", "manifests", "--config", file, "--namespace", "on"]);
  const items = parseAllDocuments(stdout, { version: "1.1" }).map((each) => each.toJS());
  expect(items.filter(({ kind }) => kind === "Namespace").map(({ metadata }) => metadata)).toMatchObject([
    { name: "on" },
    { name: "cofferdam-no", annotations: { "cofferdam/tenant": "no" } },
  ]);
});

test("ceilings and settings in files of their own go into the pod, whose account replaces the kubeconfig", () => {
  const files = {
    "server.yaml":
      "kubernetes: c.yaml\ntenants: { acme: { ceiling: acme.yaml, idle: 5m } }\nreplicas: { database: env:DB, secret: env:S }",
    "c.yaml": "kubeconfig: mine\nwarm: 2\ngateway: { address: 192.0.2.1 }",
    "acme.yaml": "egress: { allow: [api.example.test] }",
  };
  const items = from(files, { replicas: 3 });
  const { data } = find(items, "ConfigMap");
  expect(parse(data["server.yaml"])).toMatchObject({
    tenants: { acme: { ceiling: { egress: { allow: ["api.example.test"] } }, idle: "5m" } },
    listen: { tls: { cert: "tls.crt" } },
    replicas: { database: "env:DB", address: "env:POD_IP" },
  });
  const pods = { namespace: "ours", labels: find(items, "StatefulSet").spec.template.metadata.labels };
  expect(parse(data["cluster.yaml"])).toEqual({
    helperImage: "server:1",
    image: "server:1",
    warm: 2,
    gateway: { pods },
  });
  const changed = from({ ...files, "acme.yaml": "{}" }, { replicas: 3 });
  expect(find(changed, "StatefulSet"), "a change restarts the server").not.toEqual(find(items, "StatefulSet"));
});

test.each([
  [{ "server.yaml": "drian: 1s" }, {}, /server.yaml:1.*\n.*"drain"/],
  [{ "server.yaml": "- 1" }, {}, /server.yaml:1/],
  [{ "server.yaml": "kubernetes: c.yaml", "c.yaml": "\nwram: 1" }, {}, /c.yaml:2.*\n.*"warm"/],
  [{ "server.yaml": "listen: { port: 443 }" }, {}, /from 1024 to 32767/],
  [{}, {}, /server.yaml/],
  [{ "server.yaml": "{}" }, { replicas: 2 }, /a database to share/],
  [{ "server.yaml": "{}" }, { namespace: "cofferdam-default" }, /that of the tenant default/],
])("%j with %j is refused", (files, choices, reason) => {
  expect(() => from(files, choices)).toThrow(reason);
});

test("a bad flag is named, and nothing is printed", async () => {
  const stderr = expect.stringContaining("--namespace kube-system: expected");
  const refused = await cli(["kubernetes", "manifests", "--namespace", "kube-system"]);
  expect(refused).toMatchObject({ exitCode: 125, stdout: "", stderr });
});
