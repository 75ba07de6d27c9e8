import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Api } from "../../src/isolation/kubernetes/api.ts";

test("a kubeconfig that lacks the chosen context says so", () => {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-test-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  const kubeconfig = join(directory, "config");
  const clusters = [{ name: "one", cluster: { server: "https://127.0.0.1:1" } }];
  writeFileSync(kubeconfig, JSON.stringify({ clusters, contexts: [{ name: "one", context: { cluster: "one" } }] }));
  expect(new Api({ kubeconfig, context: "one" }).server).toBe("https://127.0.0.1:1");
  expect(() => new Api({ kubeconfig, context: "two" })).toThrow('has no context "two"');
  expect(() => new Api({ kubeconfig })).toThrow("has no current-context");
});
