import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, expect, test } from "vitest";
import { SandboxPool } from "../../dist/index.js";
import { revokeAgent } from "../../src/credentials/revocations.ts";
import { directory, processesOf, STATE, sandbox, start } from "./harness.ts";

const PATIENCE = { timeout: 60_000 };
const open = [];
afterEach(() => Promise.all(open.splice(0).map((part) => part.close())));

const policyOf = (policy) => ({ profile: "trusted", workspace: { path: directory() }, ...policy });
const waiting = () => readdirSync(join(STATE, "live")).map((name) => name.split(".")[0]);

async function poolOf(policy = {}, size = 1) {
  const pool = await SandboxPool.create(policyOf(policy), { size });
  open.push(pool);
  const take = async () => open[open.push(await pool.take()) - 1];
  return { pool, take, first: waiting() };
}

test("each sandbox was started ahead, is handed out once, and is replaced", async () => {
  const { pool, take, first } = await poolOf({}, 2);
  expect(pool.ready).toBe(2);
  const boxes = await Promise.all([take(), take(), take()]);
  expect(boxes.map(({ id }) => first.includes(id))).toEqual([true, true, false]);
  for (const box of boxes) expect((await box.exec(["mkdir", "mine", "/tmp/mine"])).exitCode).toBe(0);
  await expect.poll(() => pool.ready, PATIENCE).toBe(2);

  await pool.close();
  expect(waiting().sort()).toEqual(boxes.map(({ id }) => id).sort());
  expect((await boxes[0].exec(["ls"])).stdout).toBe("mine\n");
  await expect(pool.take()).rejects.toThrow(/pool is closed/);
});

test.each(["workspace", "mount"])("a secret put in the %s while a sandbox waits is hidden", async (place) => {
  const path = directory({ "deep/down/file": "" });
  const policy = place === "mount" ? { mounts: [path] } : { workspace: { path } };
  const { take } = await poolOf(policy);
  const earlier = await sandbox("container", policy);
  const secret = join(path, "deep/down/.env");
  writeFileSync(secret, "TOKEN=made-up");
  const box = await take();
  expect((await box.exec(["cat", secret])).stdout).toBe("");
  expect((await earlier.exec(["cat", secret])).stdout, "the control").toBe("TOKEN=made-up");
});

test("after a change, it fills again and watches the new directories too", async () => {
  const path = directory();
  const { pool, take, first } = await poolOf({ workspace: { path } });
  mkdirSync(join(path, "new"));
  await expect.poll(() => pool.ready === 1 && !waiting().includes(first[0]), PATIENCE).toBe(true);
  const second = waiting();
  writeFileSync(join(path, "new/file"), "");
  expect(second).not.toContain((await take()).id);
});

test("an agent that was revoked meanwhile gets none", async () => {
  const { take } = await poolOf({ agent: "pooled" });
  revokeAgent({ agent: "pooled" });
  await expect(take()).rejects.toThrow(/agent pooled is revoked/);
});

test("the timeout starts when it is taken", async () => {
  const { take, first } = await poolOf({ limits: { timeout: "300ms" } });
  await sleep(400);
  const box = await take();
  expect([box.id]).toEqual(first);
  expect(await box.ended).toMatchObject({ ending: "timeout", exitCode: 124 });
});

test("the watchdog holds that timeout while the caller's process is stopped", async () => {
  const script = `
    const { SandboxPool } = await import(${JSON.stringify(new URL("../../dist/index.js", import.meta.url))});
    const pool = await SandboxPool.create(${JSON.stringify(policyOf({ limits: { timeout: "100ms" } }))}, { size: 1 });
    const box = await pool.take();
    console.log(box.id);
    process.kill(process.pid, "SIGSTOP");
    await Promise.all([box.ended, pool.close()]);`;
  const { child, until, done } = start([process.execPath, "--input-type=module", "-e", script]);
  const id = (await until("\n")).trim();
  // The launcher and the keeper stay, waiting to report.
  expect(processesOf(id).length, "the control").toBeGreaterThan(2);
  await expect.poll(() => processesOf(id).length, { ...PATIENCE, interval: 500 }).toBeLessThanOrEqual(2);
  child.kill("SIGCONT");
  expect(await done).toMatchObject({ exitCode: 0 });
});

test.each([
  [{}, { size: 0 }, /whole number from 1/],
  [{ publish: ["8080:80"] }, {}, /publish 0:80/],
  [{}, { continue: "last" }, /Use Sandbox.create/],
  [{ workspace: { path: "/" } }, {}, /workspace/],
])("%j with %j is refused", async (policy, options, message) => {
  await expect(SandboxPool.create(policyOf(policy), options)).rejects.toThrow(message);
});
