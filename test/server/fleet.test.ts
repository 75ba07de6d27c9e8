import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { kill } from "../../src/sandbox/containment/kill.ts";
import { liveRuns } from "../../src/sandbox/runs/runs.ts";
import { workOf } from "../../src/server/fleet/storage.ts";
import { Workspace } from "../../src/state/workspace/index.ts";
import { startUpstream } from "../support/upstream.ts";
import { CONTAINER, directory, STATE, serve } from "./harness.ts";

let server;
let fleet;
let caller;
let upstream;

beforeAll(async () => {
  upstream = await startUpstream();
  const tripwires = { rules: [{ when: { type: "dns", target: "wire.example.test" }, action: "freeze" }] };
  const tenant = (settings) => ({ ceiling: { ...CONTAINER, egress: upstream.egress, tripwires }, ...settings });
  server = await serve({
    tenantsTrustEachOther: true,
    capacity: { starting: 2 },
    metrics: { port: 0 },
    tenants: {
      default: tenant({}),
      pooled: tenant({ pools: { base: 1 } }),
      sleepy: tenant({ idle: "100ms", keepPaused: "300ms" }),
      small: tenant({ quotas: { running: 2, snapshots: 1, storage: "2MiB" } }),
    },
  });
  ({ fleet } = server);
  caller = server.caller();
});
afterAll(() => upstream.close());

const sh = async (box, script) => (await box.exec(["sh", "-c", script])).stdout;
const until = (read) => expect.poll(read, { timeout: 30_000, interval: 20 });
const stored = (who, { id }) => fleet.get(who, id, { ended: true });
const status = (code) => expect.objectContaining({ status: code });
const fetchInside = (box) => sh(box, `curl -fsS ${upstream.url} 2>/dev/null || echo refused`);
const scrape = async () => (await fetch(server.metricsUrl)).text();
const warmRun = async () => {
  await until(scrape).toContain('cofferdam_pool_ready{tenant="pooled",template="base"} 1');
  const taken = (await fleet.runs(server.caller("admin", "pooled"))).map(({ id }) => id);
  return liveRuns().find(({ id, tenant }) => tenant === "pooled" && !taken.includes(id))?.id;
};

test.each(["container", "gvisor"])("on %s, an id outlives a pause, with its files and processes", async (isolation) => {
  const { hosted, box } = await fleet.create(caller, { policy: { isolation } });
  expect(await sh(box, "pwd; echo kept > file; sleep 1000 >/dev/null 2>&1 & echo $! > pid")).toBe("/home/user\n");
  await fleet.pause(caller, hosted.id);
  await expect(fleet.enter(caller, hosted.id)).rejects.toEqual(status(409));
  await fleet.resume(caller, hosted.id);
  const again = await fleet.enter(caller, hosted.id);
  expect(await sh(again.box, "cat file; kill -0 $(cat pid) && echo alive")).toBe("kept\nalive\n");
  const { receipt } = await fleet.end(caller, hosted.id);
  expect(receipt.changes.map(({ path }) => path)).toEqual(["file", "pid"]);
});

test("a path that a client names is for inside only, and a repository that it sends leads to none of the host's", async () => {
  const host = directory();
  execFileSync("git", ["init", "-q", host]);
  writeFileSync(join(host, "canary"), "");
  writeFileSync(join(host, "settings"), "[user]\nname = of-the-host\n");
  const fill = async (path) => {
    execFileSync("git", ["init", "-q", path]);
    execFileSync("git", ["-C", path, "config", "include.path", join(host, "settings")]);
    writeFileSync(join(path, ".git/objects/info/alternates"), join(host, ".git/objects"));
  };
  const probe = `test -e ${host}/canary && echo canary; test -e ${host}/.git/objects/pack && echo objects; grep -c of-the-host /etc/gitconfig`;
  const named = await fleet.create(caller, { policy: { workspace: { path: host } } });
  expect(await sh(named.box, `pwd; ${probe}`)).toBe(`${host}\n0\n`);
  expect(await sh((await fleet.create(caller, { fill })).box, probe)).toBe("0\n");

  // The control: the same directory as a user's own workspace.
  const path = directory();
  await fill(path);
  await using own = await named.box.constructor.create({ ...CONTAINER, workspace: { path, outsideHistory: true } });
  expect(await sh(own, probe)).toBe("objects\n1\n");
});

test("egress is shut until it is asked for, and what was added holds in forks but not from a snapshot", async () => {
  const { hosted, box } = await fleet.create(caller);
  expect(await fetchInside(box)).toBe("refused\n");
  await expect(fleet.allow(caller, hosted.id, "other.example.test")).rejects.toEqual(status(403));
  await fleet.allow(caller, hosted.id, upstream.egress.allow[0]);
  expect(await fetchInside(box)).toBe("ok");
  await sh(box, "echo kept > file");
  const [fork] = await fleet.snapshots.fork(caller, hosted.id);
  expect(await fetchInside(fork.box)).toBe("ok");
  await fleet.snapshots.take(caller, hosted.id, { name: "saved" });
  const restored = await fleet.create(caller, { from: "saved" });
  expect([await sh(restored.box, "cat file"), await fetchInside(restored.box)]).toEqual(["kept\n", "refused\n"]);
  await fleet.setEgress(caller, hosted.id, {});
  expect(await fetchInside((await fleet.enter(caller, hosted.id)).box)).toBe("refused\n");
});

test("a pooled sandbox is used once, with its taker's timeout, and only for the pool's own policy", async () => {
  const who = server.caller("agent", "pooled");
  const warm = await warmRun();
  const other = await fleet.create(who, { policy: { agent: "fixer" } });
  expect(other.box.id).not.toBe(warm);
  const { hosted, box } = await fleet.create(who, { timeout: 200 });
  expect(box.id).toBe(warm);
  expect(await box.ended).toMatchObject({ ending: "timeout", exitCode: 124 });
  await until(() => stored(who, hosted)).toMatchObject({ state: "ended", ending: "timeout" });
  expect([warm, undefined]).not.toContain(await warmRun());
});

test("a timeout can be put off, and can pause in place of killing", async () => {
  const { hosted, box } = await fleet.create(caller, { timeout: 5000 });
  await fleet.setTimeout(caller, hosted.id, 600_000);
  // The watchdog cannot be put off, so it must never have been given the client's.
  expect(box.events().find(({ action }) => action === "enforce").limits.timeout ?? Infinity).toBeGreaterThan(600_000);
  await expect(fleet.setTimeout(caller, hosted.id, 48 * 3_600_000)).rejects.toEqual(status(400));

  const pausing = await fleet.create(caller, { onTimeout: "pause", autoResume: true, timeout: 60_000 });
  await sh(pausing.box, "echo kept > file");
  await fleet.setTimeout(caller, pausing.hosted.id, 1);
  await until(() => stored(caller, pausing.hosted)).toMatchObject({ state: "paused" });
  await fleet.resume(caller, pausing.hosted.id, { timeout: 60_000 });
  expect(await sh((await fleet.enter(caller, pausing.hosted.id)).box, "cat file")).toBe("kept\n");
});

test("an idle sandbox sleeps until it is used, and a paused one expires with its work kept", async () => {
  const request = new AbortController();
  const who = server.caller("agent", "sleepy", request.signal);
  const { hosted } = await fleet.create(who);
  await until(() => stored(who, hosted)).toMatchObject({ state: "paused", parked: true });
  const { box } = await fleet.enter(who, hosted.id);
  expect(await sh(box, "sleep 0.6; echo kept | tee file")).toBe("kept\n");
  expect(await stored(who, hosted)).toMatchObject({ state: "running" });
  await fleet.pause(who, hosted.id);
  await until(() => stored(who, hosted)).toMatchObject({ state: "ended", ending: "timeout" });
  expect((await box.changes()).map(({ path }) => path)).toEqual(["file"]);
});

test("what a tripwire froze cannot be thawed, copied or erased by its client", async () => {
  const { hosted, box } = await fleet.create(caller, { disposable: true });
  box.exec(["sh", "-c", "echo seen > file; getent hosts wire.example.test"]).catch(() => {});
  await until(() => box.paused).toBe(true);
  await expect(fleet.pause(caller, hosted.id)).rejects.toEqual(status(409));
  for (const action of ["take", "fork"])
    await expect(fleet.snapshots[action](caller, hosted.id)).rejects.toEqual(status(409));
  await fleet.resume(caller, hosted.id);
  expect(box.paused).toBe(true);
  await fleet.end(caller, hosted.id, { discard: true });
  expect(Workspace.exists(workOf(box.id))).toBe(true);
});

test("creations queue, quotas hold when they race, and kept work counts as storage", async () => {
  const who = server.caller("agent", "small");
  const results = await Promise.allSettled(Array.from({ length: 6 }, () => fleet.create(who)));
  const [first, second, ...more] = results.flatMap(({ value }) => value ?? []);
  expect(more).toEqual([]);
  expect(results.flatMap(({ reason }) => reason?.status ?? [])).toEqual([429, 429, 429, 429]);
  await fleet.snapshots.take(who, second.hosted.id);
  await expect(fleet.snapshots.take(who, second.hosted.id)).rejects.toThrow(/snapshots: 1/);
  await sh(first.box, "head -c 3000000 /dev/urandom > big");
  await fleet.end(who, first.hosted.id);
  await expect(fleet.create(who)).rejects.toThrow(/storage: 2MiB/);
  await first.box.discard();
  await fleet.create(who);
});

test("lists are paged and filtered, and a disposable sandbox leaves only its log", async () => {
  const request = { metadata: { batch: "7" }, disposable: true };
  const made = await Promise.all(Array.from({ length: 5 }, () => fleet.create(caller, request)));
  const seen = [];
  for (let page = { next: undefined }, more = true; more; more = page.next !== undefined) {
    page = await fleet.list(caller, { metadata: { batch: "7" }, limit: 2, after: page.next });
    seen.push(page.items.map(({ id }) => id));
  }
  expect(seen.map(({ length }) => length)).toEqual([2, 2, 1]);
  expect(seen.flat().sort()).toEqual(made.map(({ hosted }) => hosted.id).sort());
  const [{ hosted, box }] = made;
  await sh(box, "echo gone > file");
  await fleet.end(caller, hosted.id);
  expect([existsSync(fleet.directoryOf(hosted)), existsSync(workOf(box.id))]).toEqual([false, false]);
  expect(box.events().at(-1).type).toBe("run.end");
});

test("a creation that fails, or whose caller leaves, leaves nothing", async () => {
  await warmRun();
  const held = () => [liveRuns().length, readdirSync(join(STATE, "server/workspaces")).length];
  const before = held();
  const request = new AbortController();
  const fill = async (path) => {
    mkdirSync(join(path, "sent"));
    setImmediate(() => request.abort(new Error("gone")));
  };
  await expect(fleet.create(server.caller("agent", "default", request.signal), { fill })).rejects.toThrow("gone");
  await expect(fleet.create(caller, { options: { traceparent: "none" } })).rejects.toThrow();
  expect(held()).toEqual(before);
});

test("the kill switch reaches running, pooled and sleeping sandboxes, and the fleet notices", async () => {
  const who = server.caller("agent", "sleepy");
  const running = await fleet.create(caller);
  const asleep = await fleet.create(who, { policy: { isolation: "gvisor" } });
  await asleep.box.ended;
  const warm = await warmRun();
  expect((await kill({ all: true })).map(({ id }) => id)).toEqual(expect.arrayContaining([running.box.id, warm]));
  await expect(fleet.enter(who, asleep.hosted.id)).rejects.toEqual(status(404));
  expect(await stored(who, asleep.hosted)).toMatchObject({ ending: "killed" });
  await until(() => stored(caller, running.hosted)).toMatchObject({ state: "ended", ending: "killed" });
  expect([warm, undefined]).not.toContain(await warmRun());
  expect(await scrape()).toMatch(/cofferdam_sandboxes_ended_total\{tenant="default",ending="killed"\} [1-9]/);
});
