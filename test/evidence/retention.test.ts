import { appendFileSync, existsSync, renameSync, utimesSync } from "node:fs";
import { expect, test } from "vitest";
import { expiries, expiryPath } from "../../src/evidence/expiry.ts";
import { headPath, logPath } from "../../src/evidence/head.ts";
import { cli, sandbox } from "../conformance/harness.ts";
import { writeLog } from "./support.ts";

const DAY = 86_400_000;
const exists = (id) => existsSync(logPath(id));

/** As if the run had ended so long ago. */
function age(id, days) {
  utimesSync(logPath(id), new Date(), new Date(Date.now() - days * DAY));
  const expiry = expiries().find((one) => one.id === id);
  if (expiry) renameSync(expiryPath(expiry), expiryPath({ ...expiry, due: 0 }));
  return id;
}

test("a log goes when its period is over, but not by default and not with unapplied work", async () => {
  const run = async (policy, script, days) => {
    const box = await sandbox("container", policy);
    await box.sh(script);
    await box.close();
    return age(box.id, days);
  };
  const retained = { log: { retain: "30d" } };
  const [usual, young] = [await run({}, "true", 4000), await run(retained, "true", 29)];
  const [working, old] = [await run(retained, "echo work >file", 31), await run(retained, "true", 31)];
  await expect.poll(() => cli(["ps"]).then(() => exists(old)), { timeout: 30_000 }).toBe(false);
  expect(existsSync(headPath(old))).toBe(false);
  expect([usual, young, working].map(exists)).toEqual([true, true, true]);
  expect(await cli(["log", "prune", working])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("unapplied"),
  });
  await cli(["discard", working]);
  age(working, 32);
  await cli(["ps"]);
  expect(exists(working)).toBe(false);
  await cli(["log", "prune", usual, young]);
});

test("prune keeps evidence unless the run is named", async () => {
  const plain = () => {};
  const tampered = writeLog(plain);
  appendFileSync(logPath(tampered), "x\n");
  const evidence = [
    ...["contained", "killed", "revoked"].map((ending) => writeLog(plain, { end: { ending } })),
    writeLog((record) => record({ type: "tripwire", action: "alert" })),
    tampered,
  ].map((id) => age(id, 100));
  const [old, young] = [age(writeLog(plain), 100), age(writeLog(plain), 1)];
  const prune = async (...flags) => JSON.parse((await cli(["log", "prune", "--json", ...flags])).stdout);
  expect((await cli(["log", "prune", "--older-than", "90"])).exitCode).toBe(125);
  expect((await prune("--older-than", "90d", "--dry-run")).deleted).toEqual([old]);
  expect(exists(old)).toBe(true);
  expect((await prune("--older-than", "90d")).kept.map(({ id }) => id).sort()).toEqual(evidence.toSorted());
  expect([old, young, ...evidence].filter((id) => !exists(id))).toEqual([old]);
  await prune(evidence[0]);
  expect(exists(evidence[0])).toBe(false);
});
