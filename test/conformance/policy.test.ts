import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, directory } from "./harness.ts";

test.each([
  ["a missing file", "typo.yaml", /typo.yaml does not exist/],
  ["an empty file", "empty.yaml", /empty.yaml:1: the policy is empty/],
  ["a misspelt key", "slip.yaml", /slip.yaml:2: egres: unknown key\n.*"egress"/],
])("with %s as its policy, run exits with 125 and runs nothing", async (_, file, message) => {
  const cwd = directory({ "empty.yaml": "", "slip.yaml": "version: 1\negres: {}\n" });
  const result = await cli(["run", "--policy", file, "--", "echo", "ran"], { cwd });
  expect(result).toMatchObject({ exitCode: 125, stdout: "", stderr: expect.stringMatching(message) });
});

test("the workspace's own policy runs nothing until it is trusted", async () => {
  const cwd = directory({ "cofferdam.yaml": "profile: trusted\nenv: { FROM: policy }\n" });
  const run = () => cli(["run", "--", "printenv", "FROM"], { cwd });
  expect(await run()).toMatchObject({ exitCode: 125, stdout: "" });
  expect((await cli(["trust"], { cwd })).exitCode).toBe(0);
  expect(await run()).toMatchObject({ exitCode: 0, stdout: "policy\n" });
});

test("apply leaves out a script that the policy has the host run, but not one beside it", async () => {
  const cwd = directory({ "key.sh": "echo made-up-$((6 * 7))-secret\n", "other.sh": "true\n" });
  const credentials = { KEY: { from: { command: ["sh", join(cwd, "key.sh")] }, hosts: ["api.example.test"] } };
  writeFileSync(join(cwd, "policy.json"), JSON.stringify({ profile: "trusted", credentials }));
  const edit = "echo '# edited' | tee -a key.sh other.sh";
  const { exitCode, stderr } = await cli(["run", "--policy", "policy.json", "--apply", "--", "sh", "-c", edit], {
    cwd,
  });
  expect(exitCode, stderr).toBe(0);
  const edited = (name) => readFileSync(join(cwd, name), "utf8").includes("edited");
  expect([edited("key.sh"), edited("other.sh")]).toEqual([false, true]);
});
