/** G8, as `log` and `log verify` show it. */
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { cli, STATE, sandbox, TIERS } from "./harness.ts";

describe.each(TIERS)("on %s", (tier) => {
  test("a refusal names the program that caused it, and a flood is counted in full", async () => {
    const box = await sandbox(tier);
    const script =
      "import socket\nfor _ in range(60):\n  s = socket.create_connection(('flood.example.test', 80)); s.send(b'GET / HTTP/1.1\\r\\nHost: flood.example.test\\r\\n\\r\\n'); s.recv(99); s.close()";
    await box.exec(["/usr/bin/python3", "-c", script]);
    const { refused } = await box.close();
    const events = box.events();
    const refusals = events.filter(({ type, decision }) => type === "egress" && decision === "deny");
    expect(refusals.length).toBeLessThan(45);
    expect(refusals.reduce((sum, { count = 1 }) => sum + count, 0)).toBe(60);
    expect(refused).toMatchObject([{ target: "flood.example.test:80", count: 60 }]);
    let cause = refusals[0];
    while (cause.type !== "exec" && cause.seq > 1) cause = events[cause.parent - 1];
    expect(cause.argv[0]).toBe("/usr/bin/python3");
  });
});

test("log verify tells a changed, reordered or cut log from a whole one", async () => {
  const box = await sandbox("container");
  await box.exec(["echo", "\x1b[2J\x9b"]);
  await box.close();
  expect((await cli(["log", box.id])).stdout + (await cli(["log", box.id, "--json"])).stdout).not.toMatch(
    /[^\P{Cc}\n]/u,
  );
  const path = join(STATE, "runs", box.id, "events.jsonl");
  const whole = readFileSync(path, "utf8");
  const lines = whole.split(/(?<=\n)/);
  const verify = async (text) => {
    writeFileSync(path, text);
    const { exitCode, stdout } = await cli(["log", "verify", box.id, "--json"]);
    return [exitCode, JSON.parse(stdout).status];
  };
  expect(await verify(whole.replace('"echo"', '"true"'))).toEqual([1, "changed"]);
  expect(await verify([lines[0], lines[2], lines[1], ...lines.slice(3)].join(""))).toEqual([1, "changed"]);
  expect(await verify(lines.slice(0, -1).join(""))).toEqual([1, "cut"]);
  expect(await verify(whole)).toEqual([0, "ended"]);
  rmSync(join(STATE, "heads", `${box.id}.json`));
  expect(await verify(whole)).toEqual([1, "unsigned"]);
});

test("log --suggest prints what would have allowed a refusal", async () => {
  const box = await sandbox("container");
  await box.sh("curl -s https://wanted.example.test/path");
  await box.close();
  const { stdout } = await cli(["log", "last", "--suggest"]);
  expect(stdout).toMatch(/egress:\n +allow:\n.*wanted\.example\.test/);
});

test("a run that does not exist is named, with the way to find one", async () => {
  for (const reference of ["zzz", "../heads", ""]) {
    expect(await cli(["log", reference])).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("ps --all") });
  }
});
