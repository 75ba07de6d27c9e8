/** Scripts in processes of their own, against the built server as it is with no configuration. */
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { spawnServer } from "../harness.ts";

let server;
beforeAll(async () => {
  server = await spawnServer({ tenants: undefined });
});

async function run(script) {
  const { stdout } = await promisify(execFile)(process.execPath, [script], { env: server.env, timeout: 290_000 });
  return stdout;
}

test("a script for E2B's two packages passes on gVisor with only the three variables", async () => {
  expect(await run("test/server/e2b/script.mjs")).toContain("Starting gVisor");
}, 300_000);

test("the example runs", async () => {
  expect(await run("examples/e2b/run.mjs")).toMatch(/total is 7\..*no rule allows it.*is paused\..*Hello, again\./s);
});
