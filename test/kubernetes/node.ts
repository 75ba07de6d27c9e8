/** For tests that run beside the lab's node, which scripts/test.mjs starts once for all of them. */
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get } from "node:https";
import { json, text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { GROUPS } from "../../src/isolation/kubernetes/objects.ts";
import { sandbox } from "../conformance/harness.ts";

export const NODE = process.env.COFFERDAM_LAB_NODE;
/** Named outright, so that no test can fall back on the machine's own. */
export const KUBECONFIG = "/run/lab/kubeconfig";
export const SETTINGS = {
  kubeconfig: KUBECONFIG,
  helperImage: process.env.COFFERDAM_LAB_HELPER,
  image: "local/tools:1",
  agentSandbox: false,
  // A node may be kept between runs, and serves several files at once.
  namespacePrefix: `t${randomBytes(3).toString("hex")}`,
};
export const namespaceOf = (tenant) => `${SETTINGS.namespacePrefix}-${tenant}`;
export const PATIENT = { timeout: 45_000, interval: 200 };

export function describeOnNode(title, body) {
  if (NODE) return describe(title, { timeout: 120_000 }, body);
  test(title, ({ skip }) => {
    const reason =
      "needs the lab's node: root, and COFFERDAM_LAB set to a directory that test/support/lab/fetch.sh has filled";
    if (process.env.COFFERDAM_TEST_ALL) throw new Error(reason);
    skip(reason);
  });
}

export async function kubectl(args, input?) {
  const child = spawn("kubectl", ["--kubeconfig", KUBECONFIG, ...args]);
  child.stdin.end(input && JSON.stringify(input));
  const [output, errors, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  if (code !== 0) throw new Error(errors);
  return output;
}

/** Tests poll this, and each kubectl would cost a tenth of a second. */
async function list(namespace, kind) {
  const { clusters, users } = parse(readFileSync(KUBECONFIG, "utf8"));
  const [{ cluster }, { user }] = [clusters[0], users[0]];
  const options = {
    ca: readFileSync(cluster["certificate-authority"]),
    headers: { authorization: `Bearer ${user.token}` },
  };
  const url = `${cluster.server}${GROUPS[kind] ?? "/api/v1"}/namespaces/${namespace}/${kind}`;
  const [response] = await once(get(url, options), "response");
  const { items, kind: listed, apiVersion, message } = await json(response);
  if (!items) throw new Error(message);
  return items.map((item) => ({ apiVersion, kind: listed.replace(/List$/, ""), ...item }));
}

export const objectsOf = async (tenant, kinds) =>
  (await Promise.all(kinds.split(",").map((kind) => list(namespaceOf(tenant), kind)))).flat();

export const podOf = async (tenant, box) =>
  (await objectsOf(tenant, "pods")).find(({ metadata }) => metadata.labels["cofferdam/run"] === box.id);

/** The namespace's standing policy is all that may stay. */
export async function expectNothingLeft(tenant, kinds = "pods,leases,networkpolicies") {
  const names = async () => (await objectsOf(tenant, kinds)).map(({ metadata }) => metadata.name);
  await expect.poll(names, PATIENT).toEqual(["cofferdam-deny-all"]);
}

export const pod = (policy, settings = {}, options = {}) =>
  sandbox(policy.isolation ?? "container", policy, { kubernetes: { ...SETTINGS, ...settings }, ...options });

/** Exits with 0 if it can connect. */
export const dial = (address, port) => [
  "python3",
  "-c",
  `import socket; socket.create_connection(("${address}", ${port}), 1)`,
];
