/** A replica dies, hangs, stops or loses the database, and `survivor` is well throughout. */
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { Sandbox } from "e2b";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { listen } from "../../support/upstream.ts";
import { output, soon } from "../e2b/support.ts";
import { cli } from "../harness.ts";
import { startShared } from "./support.ts";

let shared;
let survivor;
const fileOf = ({ home }, run) =>
  readFileSync(join(home, "runs", run, "events.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const recordOf = async ({ sandboxId }) =>
  JSON.parse(
    await shared.sql(
      `select details::jsonb || jsonb_build_object('state', state) from sandboxes where id = '${sandboxId}'`,
    ),
  );
const use = (replica, { sandboxId }) => Sandbox.connect(sandboxId, replica.e2b);

/** Has the sandbox call the allowed host again and again, and gives how many calls have arrived. */
async function keepCalling(sandbox) {
  const path = `/again/${sandbox.sandboxId}`;
  await output(sandbox, `(while :; do curl -s ${shared.api.url}${path}; sleep 0.3; done) >/dev/null 2>&1 &`);
  const calls = () => shared.api.requests.filter(({ url }) => url === path).length;
  await vi.waitUntil(calls, 30_000);
  return calls;
}

const allowedIn = (events) =>
  events.filter(({ type, decision, path }) => type === "egress" && decision === "allow" && path?.startsWith("/again"))
    .length;

/** A link to the database that can be cut. */
async function startLink() {
  const open = new Set();
  let isCut = false;
  const { port, connections, close } = await listen(
    createServer({ noDelay: true }, (socket) => {
      if (isCut) return socket.destroy();
      open.add(socket);
      pipeline(socket, connect({ port: shared.postgres.port, host: "127.0.0.1", noDelay: true }), socket, () => {});
    }),
  );
  onTestFinished(close);
  const setCut = (cut) => {
    isCut = cut;
    if (cut) for (const socket of open) socket.destroy();
  };
  return { port, connections, setCut };
}

beforeAll(async () => {
  shared = await startShared();
  survivor = await shared.start();
}, 120_000);

describe("when a replica is killed", () => {
  let dead;
  let named;
  let left;
  let paused;
  let calls;
  beforeAll(async () => {
    dead = await shared.start();
    const start = async (template) => {
      const sandbox = await dead.create(template);
      await sandbox.files.write("work", "unapplied\n");
      const token = template && (await shared.tokenOf(sandbox));
      return Object.assign(sandbox, { token, run: await dead.runOf(sandbox) });
    };
    [named, left, paused] = await Promise.all(["minted", "minted", undefined].map(start));
    await paused.pause();
    calls = await keepCalling(left);
    dead.child.kill("SIGKILL");
    await dead.done;
  }, 120_000);

  test("the kill switch ends a run at once, and revokes its token and no other", async () => {
    const valid = () => Promise.all([named, left].map(({ token }) => shared.isValid(token)));
    expect(await valid(), "the control").toEqual([true, true]);
    const { body } = await survivor.api("POST", "/kill", { run: named.run, reason: "a drill" });
    expect(body).toMatchObject([{ id: named.run, forced: true, problems: [] }]);
    expect(await valid()).toEqual([false, true]);
    expect(await recordOf(named)).toMatchObject({ state: "ended", ending: "killed" });
  });

  test("until its lease runs out, its clients are told to try again, and others are served", async () => {
    const { status, headers, body } = await survivor.call("GET", `/sandboxes/${left.sandboxId}`);
    expect([status, headers.get("retry-after"), body.message]).toEqual([
      503,
      "5",
      expect.stringContaining(dead.replica),
    ]);
    expect((await survivor.api("GET", "/runs")).body).toContainEqual(expect.objectContaining({ id: left.run }));
    expect((await survivor.api("GET", "/approvals")).body.silent).toContain(left.run);
  });

  test("then it is reaped: tokens are revoked, and each log is whole and verifies", async () => {
    await shared.expire(dead);
    await soon(() => shared.isValid(left.token)).toBe(false);
    await soon(() => recordOf(left)).toMatchObject({ state: "ended", ending: "failed" });
    expect((await survivor.call("GET", `/sandboxes/${left.sandboxId}`)).status).toBe(404);
    expect(await shared.sql("select count(*) from sandboxes where owner is not null")).toBe("0");

    const [copy, file] = [await survivor.eventsOf(left.run), fileOf(dead, left.run)];
    expect(copy.slice(0, file.length)).toEqual(file);
    expect(allowedIn(copy)).toBeGreaterThanOrEqual(calls());
    expect(await survivor.verify(left.run)).toMatchObject({ intact: true, status: "crashed" });
    expect(await survivor.verify(named.run)).toMatchObject({ intact: true, status: "ended" });
    expect((await survivor.eventsOf(named.run)).slice(-3)).toMatchObject([
      { action: "cut", reason: "a drill", forced: true },
      { action: "revoke" },
      { type: "run.end", ending: "killed" },
    ]);
  });

  test("a copy that was changed in the database does not verify", async () => {
    await shared.sql(`update events set line = replace(line, 'timeout', 'changed') where run = '${paused.run}'`);
    expect(await survivor.verify(paused.run)).toMatchObject({ intact: false, status: "changed" });
  });

  test("what is on its disk is said to be there, not to be nothing", async () => {
    const onDisk = expect.stringContaining(`on the disk of the replica ${dead.replica}`);
    for (const route of ["diff", "work"]) {
      expect((await survivor.api("POST", `/runs/${left.run}/${route}`, {})).body).toMatchObject({
        code: 503,
        message: onDisk,
      });
    }
    const resumed = await survivor.call("POST", `/v2/sandboxes/${paused.sandboxId}/connect`, { body: {} });
    expect(resumed.body).toMatchObject({ code: 503, message: onDisk });
    expect((await survivor.api("GET", `/runs/${left.run}`)).body.status).toBe("unapplied");
    expect((await survivor.api("DELETE", `/runs/${named.run}/work`)).body.discarded).toBe(true);
  });

  test("when it is back, so are its work and its paused sandbox, and its logs are the shared ones", async () => {
    const back = await shared.start({ home: dead.home });
    expect(back.replica).toBe(dead.replica);
    const changes = async ({ run }) => (await survivor.api("POST", `/runs/${run}/changes`, {})).body.changes;
    expect(await changes(left)).toMatchObject([{ path: "work" }]);
    await soon(() => changes(named)).toEqual([]);
    expect(await output(await use(survivor, paused), "cat work")).toBe("unapplied\n");
    expect(fileOf(back, named.run).at(-1)).toMatchObject({ type: "run.end", ending: "killed" });
    for (const { run } of [named, left, paused]) expect(await survivor.verify(run)).toMatchObject({ intact: true });
    expect((await survivor.api("GET", "/runs?all=true")).body).toHaveLength(4);

    // It puts that sandbox to sleep as it stops, and learns at its next start of what was ordered meanwhile.
    back.child.kill("SIGTERM");
    expect((await back.done).exitCode).toBe(0);
    expect(await recordOf(paused)).toMatchObject({ state: "paused", parked: true });
    await survivor.api("POST", "/kill", { all: true });
    await soon(() => recordOf(paused)).toMatchObject({ state: "ended", ending: "killed" });
  });
});

test("past a replica that hangs, the kill switch revokes, and a held action stays held when it wakes", async () => {
  const hung = await shared.start();
  onTestFinished(() => void hung.child.kill("SIGKILL"));
  const sandbox = await hung.create("minted");
  const [token, run] = [await shared.tokenOf(sandbox), await hung.runOf(sandbox)];
  await output(sandbox, `curl -s -X POST ${shared.api.url}/late >/dev/null 2>&1 &`);
  const held = async () => (await hung.api("GET", "/approvals")).body.held;
  await soon(held).toHaveLength(1);
  const [{ id }] = await held();

  hung.child.kill("SIGSTOP");
  const approving = cli(["approve", id], { home: hung.home });
  expect((await survivor.api("POST", "/kill", { all: true })).body).toMatchObject([
    { id: run, forced: true, problems: [] },
  ]);
  expect(await shared.isValid(token)).toBe(false);

  hung.child.kill("SIGCONT");
  await approving;
  await soon(() => fileOf(hung, run).at(-1)).toMatchObject({
    type: "run.end",
    reason: expect.stringMatching(/did not answer/),
  });
  expect(shared.api.requests.filter(({ url }) => url === "/late")).toEqual([]);
  expect(await survivor.verify(run)).toMatchObject({ intact: true, status: "ended" });
  expect(await recordOf(sandbox)).toMatchObject({ state: "ended", ending: "killed" });

  // One that wakes to find itself reaped does not go on beside the others.
  const later = await hung.create("minted");
  const own = await shared.tokenOf(later);
  hung.child.kill("SIGSTOP");
  await shared.sql(`update logs set remains = remains || ' ' where home = '${hung.replica}'`);
  await shared.expire(hung);
  await soon(() => survivor.output.stderr).toContain("the record of its credentials was changed in the database");
  expect(await shared.isValid(own), "a changed record is not acted on").toBe(true);
  hung.child.kill("SIGCONT");
  expect(await hung.done).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("taken it for dead") });
  expect(await shared.isValid(own)).toBe(false);
});

test("a short loss of the database is a 503, ends nothing and loses no event", async () => {
  const link = await startLink();
  const replica = await shared.start({ port: link.port });
  onTestFinished(() => void replica.child.kill("SIGKILL"));
  const sandbox = await replica.create("minted");
  const run = await replica.runOf(sandbox);
  link.setCut(true);
  for (const path of ["/readyz", "/v2/sandboxes"]) expect((await replica.call("GET", path)).status).toBe(503);
  link.setCut(false);

  const calls = await keepCalling(sandbox);
  link.setCut(true);
  // The log's own connection tries again, and nothing goes out meanwhile.
  const tries = link.connections();
  await soon(link.connections).toBeGreaterThan(tries + 25);
  const logged = await shared.sql(`select count(*) from events where run = '${run}' and line like '%"allow"%/again/%'`);
  const during = calls();
  expect(during).toBeLessThanOrEqual(Number(logged));
  link.setCut(false);
  await soon(calls).toBeGreaterThan(during);
  await sandbox.kill();
  expect(await shared.sql(`select count(*) from events where run = '${run}'`)).toBe(`${fileOf(replica, run).length}`);
  expect(await survivor.verify(run)).toMatchObject({ intact: true, status: "ended" });
});

test("the end of a sandbox that the database refused is recorded later", async () => {
  const sandbox = await survivor.create();
  await shared.sql("alter table sandboxes add constraint full_disk check (state <> 'ended') not valid");
  await expect(sandbox.kill()).rejects.toThrow();
  expect(await recordOf(sandbox)).toMatchObject({ state: "running" });
  await shared.sql("alter table sandboxes drop constraint full_disk");
  await soon(() => recordOf(sandbox)).toMatchObject({ state: "ended" });
});

test("after a long loss it ends its sandboxes and exits, and the others reap it once its lease has really run out", async () => {
  const link = await startLink();
  const replica = await shared.start({ port: link.port, lease: "10s" });
  const sandbox = await replica.create("minted");
  const [token, run] = [await shared.tokenOf(sandbox), await replica.runOf(sandbox)];
  link.setCut(true);
  expect(await replica.done).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("has lost its lease") });
  expect(await shared.isValid(token)).toBe(false);
  await soon(() => recordOf(sandbox)).toMatchObject({ state: "ended", ending: "failed" });
  expect(await survivor.verify(run)).toMatchObject({ intact: true, status: "crashed" });

  const manual = readFileSync(new URL("../../../docs/replicas.md", import.meta.url), "utf8");
  await shared.sql(/```sql\n(.*?)```/s.exec(manual)[1].replaceAll("NAME", replica.replica));
  expect(await survivor.verify(run), "forgotten as the manual says").toMatchObject({ code: 404 });
  expect(await shared.sql(`select count(*) from events where run = '${run}'`)).toBe("0");
});
