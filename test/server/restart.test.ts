/** The built server is stopped, gently and not, and started again on the same state. */
import { readdirSync, readFileSync } from "node:fs";
import { Sandbox } from "e2b";
import { expect, test } from "vitest";
import { output, soon } from "./e2b/support.ts";
import { CONTAINER, cli, spawnServer } from "./harness.ts";

const LONG = { timeoutMs: 900_000 };

async function start(config, home = undefined) {
  const server = await spawnServer(config, { home });
  Object.assign(process.env, server.env);
  return server;
}

const json = async (args, home) => JSON.parse((await cli([...args, "--json"], { home })).stdout);

function statusOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/status`, "utf8");
  } catch {
    return "";
  }
}

function descendantsOf(top) {
  const parents = readdirSync("/proc")
    .filter(Number)
    .map((pid) => [pid, /^PPid:\s*(\d+)/m.exec(statusOf(pid))?.[1]]);
  const family = new Set([`${top}`]);
  for (const known of family) for (const [pid, parent] of parents) if (parent === known) family.add(pid);
  return [...family].slice(1);
}

test("after SIGKILL nothing runs, and keys, logs, snapshots, paused sandboxes and work are intact", async () => {
  const config = { templates: { strong: { policy: { isolation: "gvisor" } } } };
  const first = await start({ ...config, tenants: { default: { ceiling: CONTAINER, pools: { base: 1 } } } });
  const { home } = first;
  const [kept, revoked] = await Promise.all([json(["keys", "create"], home), json(["keys", "create"], home)]);
  await cli(["keys", "revoke", revoked.id], { home });
  const [busy, paused] = await Promise.all([Sandbox.create("strong", LONG), Sandbox.create(LONG)]);
  await paused.files.write("note", "saved");
  const { snapshotId } = await paused.createSnapshot();
  await paused.files.write("note", "paused");
  await paused.pause();
  await output(busy, "echo unapplied >work; sync work; setsid sleep 600 >/dev/null 2>&1 &");
  const { id: run } = (await json(["ps"], home)).find(({ isolation }) => isolation === "gvisor");
  const family = descendantsOf(first.child.pid);
  const alive = () => family.filter((pid) => /^State:\s*[^Z\s]/m.test(statusOf(pid)));
  expect(alive().length).toBeGreaterThan(4);

  first.child.kill("SIGKILL");
  await first.done;
  const second = await start(config, home);
  await soon(alive).toEqual([]);
  expect(descendantsOf(second.child.pid)).toEqual([]);
  const [live, verified, log, diff] = await Promise.all(
    [
      ["ps", "--json"],
      ["log", "verify", run],
      ["log", run, "--json"],
      ["diff", run],
    ].map((args) => cli(args, { home })),
  );
  expect([JSON.parse(live.stdout), verified.exitCode]).toEqual([[], 0]);
  expect(log.stdout).toContain("echo unapplied");
  expect(diff.stdout).toContain("+unapplied");

  const apiKey = kept.secret;
  await expect(Sandbox.list({ apiKey: revoked.secret }).nextItems()).rejects.toThrow(/revoked/);
  expect(await Sandbox.list({ apiKey }).nextItems()).toMatchObject([{ sandboxId: paused.sandboxId, state: "paused" }]);
  expect(await (await Sandbox.connect(paused.sandboxId, { apiKey })).files.read("note")).toBe("paused");
  expect(await (await Sandbox.create(snapshotId, { apiKey })).files.read("note")).toBe("saved");
}, 180_000);

test("a drain starts nothing, lets open requests finish, and hands its sandboxes to the next server", async () => {
  const first = await start({ drain: "2m" });
  const sandbox = await Sandbox.create(LONG);
  const open = await sandbox.commands.run("cat >note; echo done", { background: true, stdin: true, timeoutMs: 0 });
  first.child.kill("SIGTERM");
  await soon(async () => (await first.call("GET", "/readyz")).status).toBe(503);
  const refused = await first.call("POST", "/v2/sandboxes");
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([503, "5"]);
  expect((await first.call("GET", "/healthz")).status).toBe(200);
  await open.sendStdin("written in the drain");
  await open.closeStdin();
  expect((await open.wait()).stdout).toBe("done\n");
  expect(await first.done).toMatchObject({ exitCode: 0 });

  await start({}, first.home);
  const { sandboxId, envdAccessToken } = sandbox;
  expect(await Sandbox.getInfo(sandboxId)).toMatchObject({ state: "running" });
  const asBefore = new Sandbox({ sandboxId, envdAccessToken, envdVersion: "0.6.4" });
  expect(await asBefore.files.read("note")).toBe("written in the drain");
}, 120_000);
