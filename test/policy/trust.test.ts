import { execFileSync } from "node:child_process";
import { appendFileSync, cpSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { resolve } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { trust } from "../../src/cli/trust.ts";
import { loadPolicy } from "../../src/policy/index.ts";
import { inScratchDirectory, write } from "./scratch.ts";

inScratchDirectory();
const printed = vi.spyOn(console, "log").mockImplementation(() => {});
beforeEach(() => void write("cofferdam.yaml", "egress: { allow: [a.test] }\n"));

async function trusted(text) {
  write("cofferdam.yaml", text);
  await trust(undefined, {});
  await loadPolicy();
}

test("a policy in the workspace is used only between trust and its next change or removal", async () => {
  await expect(loadPolicy()).rejects.toThrow(/not trusted yet[\s\S]*reaches +a.test[\s\S]*cofferdam trust$/);
  await trust(undefined, {});
  expect(printed.mock.lastCall[0]).toMatch(/reaches +a.test/);
  expect((await loadPolicy()).egress.allow).toEqual([{ host: "a.test" }]);

  appendFileSync("cofferdam.yaml", "profile: trusted\n");
  await expect(loadPolicy()).rejects.toThrow(/changed since you trusted it/);
  await trust(undefined, { json: true });
  expect(JSON.parse(printed.mock.lastCall[0])).toMatchObject({ path: resolve("cofferdam.yaml"), trusted: true });
  expect((await loadPolicy()).profile).toBe("trusted");

  await trust(undefined, { remove: true });
  await expect(loadPolicy()).rejects.toThrow(/not trusted yet/);
});

test("a policy that is named needs no trust", async () => {
  expect((await loadPolicy({ file: "cofferdam.yaml" })).egress.allow).toHaveLength(1);
  await expect(trust(write("other.yaml", "version: 1"), {})).rejects.toThrow(/needs no trust/);
});

test("trust does not pass to a copy or a link elsewhere", async () => {
  await trust(undefined, {});
  cpSync("cofferdam.yaml", "copy/cofferdam.yaml");
  mkdirSync("link");
  symlinkSync("../cofferdam.yaml", "link/cofferdam.yaml");
  for (const workspace of ["copy", "link"]) {
    await expect(loadPolicy({ flags: { workspace } })).rejects.toThrow(`cofferdam trust ${workspace}/cofferdam.yaml`);
  }
});

test("trust ends when a mounted directory becomes a link", async () => {
  mkdirSync("data");
  await trusted("mounts: [data:/data]");
  rmSync("data", { recursive: true });
  symlinkSync("..", "data");
  await expect(loadPolicy()).rejects.toThrow(/changed since/);
});

test.each([
  ["a CA", () => "egress: { upstreamCa: [named] }"],
  [
    "a script that the host runs",
    () => `credentials: { K: { from: { command: [sh, ${resolve("named")}] }, hosts: [a.test] } }`,
  ],
])("trust ends when %s in the workspace changes", async (_, policy) => {
  write("named", "before");
  await trusted(policy());
  write("named", "after");
  await expect(loadPolicy()).rejects.toThrow(/changed since/);
});

test("trust outlasts a rotated key", async () => {
  write("key", "made-up-1");
  await trusted("credentials: { K: { from: 'file:key', hosts: [a.test] } }");
  write("key", "made-up-2");
  await expect(loadPolicy()).resolves.toBeDefined();
});

test("a bad policy cannot be trusted", async () => {
  write("cofferdam.yaml", "isolation: container");
  await expect(trust(undefined, {})).rejects.toThrow(/weaker/);
});

test("what it would grant is shown as text", async () => {
  write("cofferdam.yaml", 'task: "\\e[2K"');
  await expect(loadPolicy()).rejects.toThrow("\\x1b[2K");
});

test("a pipe in the policy's place is refused, not waited on; so is a choice of two", async () => {
  write("cofferdam.json", "{}");
  await expect(loadPolicy()).rejects.toThrow(/more than one policy/);
  for (const name of ["cofferdam.yaml", "cofferdam.json"]) rmSync(name);
  execFileSync("mkfifo", ["cofferdam.yaml"]);
  await expect(loadPolicy()).rejects.toThrow(/not a file/);
});
