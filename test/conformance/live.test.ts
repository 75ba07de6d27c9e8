/** Hours-long use, and what happens when a supervisor dies (G10). */
import { readdirSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { startUpstream } from "../support/upstream.ts";
import {
  cli,
  directory,
  fetched,
  leftoversOf,
  logOf,
  on,
  processesOf,
  sandbox,
  start,
  startCli,
  TIERS,
} from "./harness.ts";

const ps = async (...flags) => JSON.parse((await cli(["ps", "--json", ...flags])).stdout);

describe.each(TIERS)("on %s", (tier) => {
  async function startRun(flags = [], cwd = directory()) {
    const script = "echo first > work; echo $COFFERDAM_RUN; sleep 600";
    const running = startCli(["run", ...on(tier), ...flags, "--", "sh", "-c", script], { cwd });
    return { ...running, cwd, id: (await running.until(/\n/)).trim() };
  }

  test("ps, exec, diff, apply and kill work on a live run", async () => {
    const { id, cwd, done } = await startRun(["--agent", "fixer"]);
    expect(await ps()).toMatchObject([{ id, agent: "fixer", isolation: tier, workspace: cwd }]);
    const second = await cli(["exec", id.slice(0, 6), "--", "sh", "-c", "cat work -; echo second >> work; exit 4"], {
      input: "in\n",
    });
    expect(second).toMatchObject({ exitCode: 4, stdout: "first\nin\n" });
    expect((await cli(["exec", "last", "head", "-c", "3000000", "/dev/zero"])).stdout).toHaveLength(3_000_000);
    expect((await cli(["diff", id])).stdout).toContain("+first\n+second\n");
    expect(await cli(["apply", id])).toMatchObject({ exitCode: 0 });
    expect(readFileSync(join(cwd, "work"), "utf8")).toBe("first\nsecond\n");
    expect((await cli(["log", "verify", id])).stdout).toMatch(/intact so far/);
    expect(await cli(["run", "--continue", id, "true"], { cwd })).toMatchObject({
      exitCode: 125,
      stderr: expect.stringContaining("still live"),
    });

    expect(await cli(["kill", id])).toMatchObject({ exitCode: 0 });
    expect(processesOf(id)).toEqual([]);
    expect(await done).toMatchObject({ exitCode: 137, stderr: expect.stringContaining("it was killed") });
    expect(await ps()).toEqual([]);
    expect(await cli(["exec", id, "true"])).toMatchObject({
      exitCode: 125,
      stderr: expect.stringContaining("has ended"),
    });
  });

  test("a second shell that is cut off takes its program with it, and nothing else", async () => {
    const box = await sandbox(tier);
    const client = startCli(["exec", box.id, "sh", "-c", "trap '' HUP; exec yes"]);
    await client.until("y");
    client.child.kill("SIGKILL");
    await expect.poll(async () => (await box.sh("pgrep -x yes")).exitCode, { timeout: 20_000 }).toBe(1);
  });

  test("allow adds a host, and is logged", async () => {
    const api = await startUpstream();
    onTestFinished(api.close);
    const box = await sandbox(tier, { egress: { ...api.egress, allow: [] } });
    expect((await box.sh(`curl -sf ${api.url}`)).exitCode).not.toBe(0);
    expect(await cli(["allow", box.id, "localhost:3000"])).toMatchObject({ exitCode: 125 });
    expect(await cli(["allow", box.id, api.authority])).toMatchObject({ exitCode: 0 });
    expect(await box.sh(`curl -sf ${api.url}`)).toMatchObject({ stdout: "ok" });
    expect(box.events().filter(({ action }) => action === "allow")).toMatchObject([
      { type: "policy", target: api.authority },
    ]);
  });

  test("kill --agent ends that agent's runs and no other's", async () => {
    const [one, other] = [await sandbox(tier, { agent: "one" }), await sandbox(tier, { agent: "other" })];
    expect(await cli(["kill"])).toMatchObject({ exitCode: 125 });
    await cli(["kill", "--agent", "one"]);
    expect(await one.ended).toMatchObject({ ending: "killed" });
    expect(await ps()).toMatchObject([{ id: other.id }]);
    await cli(["kill", "--all"]);
    expect(await other.ended).toMatchObject({ ending: "killed" });
  });

  test("G10: a supervisor's SIGKILL ends the workload; the next command reclaims it, and its work can go on", async () => {
    const { id, cwd, child, done } = await startRun();
    expect(processesOf(id).length, "the control").toBeGreaterThan(1);
    await fetched(id);
    child.kill("SIGKILL");
    await done;
    await expect.poll(() => processesOf(id), { timeout: 10_000 }).toEqual([]);
    expect(leftoversOf(id)).toContain("scratch");
    expect(await ps("--all")).toContainEqual(expect.objectContaining({ id, status: "unapplied" }));
    expect(leftoversOf(id)).toEqual([]);
    expect(await cli(["log", "verify", id])).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("crashed") });

    await cli(["run", ...on(tier), "--continue", id, "--apply", "sh", "-c", "echo more >> work"], { cwd: directory() });
    expect(readFileSync(join(cwd, "work"), "utf8")).toBe("first\nmore\n");
    expect((await logOf())[0]).toMatchObject({ continues: id });
  });

  test("a named home persists for one project, and no other home does", async () => {
    const [project, another] = [directory(), directory()];
    const visit = async (path, home) => {
      const box = await sandbox(tier, { home, workspace: { path } });
      const { stdout } = await box.sh("echo x >> ~/visits; wc -l < ~/visits");
      await box.close();
      return Number(stdout);
    };
    const visits = [[project, "a"], [project, "a"], [project, "b"], [another, "a"], [project], [project]];
    const counts = [];
    for (const [path, home] of visits) counts.push(await visit(path, home));
    expect(counts).toEqual([1, 2, 1, 1, 1, 1]);
  });

  test("links left in a persistent home lead the next run nowhere", async () => {
    const [path, target] = [directory(), directory()];
    const policy = {
      home: "h",
      workspace: { path },
      mounts: [`${directory({ f: "" })}:${process.env.HOME}/made/here`],
    };
    const first = await sandbox(tier, { ...policy, mounts: [] });
    expect((await first.sh(`ln -s ${target} ~/made`)).exitCode).toBe(0);
    await first.close();
    await expect(sandbox(tier, policy)).rejects.toThrow(/made/);
    expect(readdirSync(target)).toEqual([]);
  });

  test("a dev server is reachable once its port is published, on loopback only", async () => {
    const box = await sandbox(tier, { publish: ["0:3000"] });
    const url = `http://127.0.0.1:${box.ports[3000]}`;
    // Node 20's first `fetch` never settles if its connection is closed at once.
    const curl = () => start(["curl", "-s", "--noproxy", "*", "-d", "up", url]).done;
    expect([52, 55, 56]).toContain((await curl()).exitCode);
    box.spawn(["node", "-e", 'require("http").createServer((q, r) => q.pipe(r)).listen(3000, "localhost")']);
    const echo = async (body) => (await fetch(url, { method: "POST", body })).text();
    await expect.poll(curl, { timeout: 20_000 }).toMatchObject({ stdout: "up" });
    const bodies = Array.from({ length: 8 }, (_, index) => `${index}`.repeat(1 << 20));
    expect((await Promise.all(bodies.map(echo))).every((text, index) => text === bodies[index])).toBe(true);
    // A listener on every address would take this other address of the loopback too.
    const elsewhere = await new Promise((resolve) => connect(box.ports[3000], "127.0.0.2").on("error", resolve));
    expect(elsewhere).toMatchObject({ code: "ECONNREFUSED" });
    await expect(sandbox(tier, { publish: [`${box.ports[3000]}:3000`] })).rejects.toThrow(/cannot publish port 3000/);
    await box.close();
    await expect(fetch(url)).rejects.toThrow();
  });
});
