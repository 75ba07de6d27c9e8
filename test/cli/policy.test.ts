import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { CLI, cli, directory, logOf, on, Sandbox, sandbox, start } from "../conformance/harness.ts";
import { startPostgres } from "../support/servers/postgres.ts";
import { listen, startUpstream } from "../support/upstream.ts";

let api: Awaited<ReturnType<typeof startUpstream>>;
beforeAll(async () => {
  api = await startUpstream();
});
afterAll(() => api.close());

const FORBID = 'forbid (principal, action == Action::"http", resource) when { context.method == "DELETE" };';
const curl = (path, ...more) => `curl -s -o /dev/null -w '%{http_code} ' ${more.join(" ")} ${api.url}${path}`;
const sources = () => ({ untrusted: [`${api.authority}/web/**`], sensitive: [`${api.authority}/crm/**`] });
const project = (policy, files = {}) => directory({ "cofferdam.yaml": JSON.stringify(policy), ...files });
const report = async (args, cwd?) => JSON.parse((await cli(["policy", ...args, "--json"], { cwd })).stdout);
const refuse = { onApproval: () => false };

test("check needs no trust, warns of what cannot hold, and exits 1 with the line of a fault", async () => {
  const policy = {
    egress: { allow: ["tcp://db.test:6432"] },
    authorization: { deny: [{ sql: "drop" }], cedar: ["r.cedar"] },
  };
  const cwd = project(policy, { "r.cedar": FORBID });
  expect(await report(["check"], cwd)).toMatchObject({
    valid: true,
    rules: { egress: 1, short: 1, cedar: 1 },
    warnings: [expect.stringContaining("does not hold under tcp://db.test:6432")],
  });
  writeFileSync(join(cwd, "r.cedar"), `\n${FORBID.replace("method", "metod")}`);
  expect(await cli(["policy", "check"], { cwd })).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^r.cedar:2: /),
  });
  const run = await cli(["run", "--policy", "cofferdam.yaml", ...on("container"), "--", "true"], { cwd });
  expect(run).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("r.cedar:2: ") });
});

test("explain takes each kind of action, and names the deciding rule and the others", async () => {
  const cwd = project({
    egress: { allow: ["a.test", "tcp://db.test:5432"], ask: ["PUT a.test"] },
    credentials: { DB: { from: "env:UNSET", hosts: ["tcp://db.test:5432"], postgres: {} } },
    authorization: { allow: [{ tool: "t", input: { n: 1 } }, { mcp: "s" }], deny: [{ sql: "write", tables: "keys" }] },
  });
  const cases = [
    [["put", "https://a.test/x"], "ask", "PUT a.test"],
    [["tcp://a.test:22"], "deny", "no tcp:// rule"],
    [["a.test/x", "--after", "both"], "ask", "untrusted and sensitive"],
    [["sql", "WITH d AS (DELETE FROM public.KEYS WHERE id = 1) SELECT 1"], "deny", "tables: keys"],
    [["push", "a.test/acme/app.git", ":topic"], "ask", "deleting a ref"],
    [["push", "a.test/acme/app.git", "+topic"], "ask", "may rewrite history"],
    [["tool", "t", "n=1"], "allow", "tool: t"],
    [["mcp", "s", "t", "{}", "--changed"], "ask", "definition has changed"],
  ] as const;
  const reports = await Promise.all(cases.map(([action]) => report(["explain", ...action], cwd)));
  expect(reports).toMatchObject(cases.map(([, effect, why]) => ({ effect, reason: expect.stringContaining(why) })));
  expect(reports[0].steps[0].others).toEqual([{ effect: "allow", reason: "the egress rule a.test matches" }]);
});

test("a run loads Cedar only if its policy names a Cedar file, and then obeys it", async () => {
  const cwd = directory({
    "r.cedar": FORBID,
    "watch.cjs": `const Module = require("node:module"), load = Module.prototype.load;
      Module.prototype.load = function (path) { if (path.includes("cedar")) console.log("loaded"); return load.call(this, path); };`,
  });
  const run = async (authorization) => {
    writeFileSync(join(cwd, "p.json"), JSON.stringify({ egress: api.egress, authorization }));
    const command = ["run", "--policy", "p.json", ...on("container"), "--", "sh", "-c", curl("/", "-X DELETE")];
    return (await start([process.execPath, "-r", "./watch.cjs", CLI, ...command], { cwd }).done).stdout;
  };
  expect(await run({ deny: [{ tool: "t" }], ...sources() })).toBe("200 ");
  expect(await run({ cedar: ["r.cedar"] })).toBe("loaded\n403 ");
});

test("marks hold what would leave, and go with a fork, a snapshot and a continued run", async () => {
  const policy = { egress: api.egress, workspace: { path: directory() } };
  const box = await sandbox("container", { ...policy, authorization: sources() }, refuse);
  const clean = await box.snapshot();
  const script = ["/web/1", "/out?1", "/crm/1", "/out?leak"].map((path) => curl(path)).join(";");
  expect((await box.sh(script)).stdout).toBe("200 200 200 403 ");
  const send = async (one) => (await one.exec(["sh", "-c", curl("/out?leak")])).stdout;
  const fork = await box.fork();
  expect(await send(fork).finally(() => fork.discard())).toBe("403 ");
  const marked = await box.snapshot();
  await box.close();
  for (const origin of [{ from: marked }, { continue: box.id }]) {
    expect(await send(await sandbox("container", policy, { ...origin, ...refuse }))).toBe("403 ");
  }
  expect(api.requests.map(({ url }) => url)).not.toContain("/out?leak");
  expect(await send(await sandbox("container", policy, { from: clean, ...refuse }))).toBe("200 ");
  await Promise.all([clean, marked].map((snapshot) => Sandbox.removeSnapshot(snapshot)));

  const events = await logOf(box.id);
  const marks = events.filter(({ action }) => action === "mark");
  expect(marks.map(({ mark }) => mark)).toEqual(["untrusted", "sensitive"]);
});

test("with a real database, reading goes on, copying a secret is held, and an unread connection is cut", async () => {
  const [postgres, raw] = await Promise.all([startPostgres(), listen(createServer((socket) => socket.resume()))]);
  onTestFinished(() => Promise.all([postgres.close(), raw.close()]).then(() => {}));
  await postgres.sql([
    "create role agent login password 'made-up-password'; create table keys as select 'k' as v",
    "create table tickets (v text); grant all on keys, tickets to agent",
  ]);
  const hosts = [`tcp://${postgres.host}:${postgres.port}`];
  const login = { from: `file:${directory({ key: "made-up-password" })}/key`, user: "agent", hosts };
  const policy = {
    egress: {
      allow: [...hosts, `tcp://raw.test:${raw.port}`],
      pin: { [postgres.host]: "127.0.0.1", "raw.test": "127.0.0.1" },
    },
    credentials: { PGPASSWORD: { ...login, postgres: { database: "postgres", ca: postgres.caFile } } },
    authorization: { untrusted: ["workspace"], sensitive: [{ sql: "read", host: postgres.host, tables: "keys" }] },
  };
  const box = await sandbox("container", policy, refuse);
  const listening = box.exec(["bash", "-c", `cat < /dev/tcp/raw.test/${raw.port}`]);
  await expect.poll(raw.open, { timeout: 30_000 }).toBe(1);
  const copy = "insert into tickets select v from public.keys";
  const statements = ["insert into tickets values (1)", copy, "select v from keys", "insert into tickets values (2)"];
  const psql = `$(ls -d /usr/lib/postgresql/*/bin | tail -1)/psql -XAt ${statements.map((one) => `-c '${one}'`).join(" ")}`;
  expect((await box.sh(psql)).stdout).toBe("INSERT 0 1\nk\n");
  expect(await postgres.sql("select v from tickets")).toBe("1");
  await listening;
  await box.close();
  expect(await report(["replay", box.id], project(policy))).toMatchObject({ changes: [], unjudged: [] });
  const { changes } = await report(["replay", box.id], project({ ...policy, authorization: {} }));
  expect(changes).toMatchObject([
    { was: "ask", now: "allow" },
    { was: "ask", now: "allow" },
  ]);
});

test("live rules that would join two domains are refused, even when they race", async () => {
  const domains = { inside: { hosts: ["in.test"], apart: ["web"] }, web: { hosts: ["*"] } };
  const box = await sandbox("container", { egress: { ...api.egress, allow: [] }, domains });
  const [first, second] = await Promise.allSettled([box.allow("in.test"), box.allow(api.authority)]);
  expect([first.status, second]).toMatchObject([
    "fulfilled",
    { reason: { message: expect.stringContaining("apart") } },
  ]);
  expect((await box.sh(curl("/"))).stdout).toBe("403 ");
});

test("replay finds no change under the same policy, and each change under another", async () => {
  const egress = { ...api.egress, ask: [`PUT ${api.authority}`], deny: [`${api.authority}/no`] };
  const authorization = { allow: [{ tool: "*" }] };
  const box = await sandbox("container", { egress, authorization }, { onApproval: () => ({ approved: true }) });
  const script = [curl("/no"), curl("/web/1", "-X PUT"), curl("/crm/1"), curl("/out"), curl(`/${"x".repeat(1100)}`)];
  expect((await box.sh(script.join(";"))).stdout).toBe("403 200 200 200 200 ");
  await box.authorize({ tool: "Write", input: { path: "/a" } });
  await box.authorize({ tool: "Write", input: { path: "/a", text: "x".repeat(5000) } });
  await box.close();
  const log = join(process.env.COFFERDAM_HOME, "runs", box.id, "events.jsonl");
  const before = readFileSync(log, "utf8");

  const same = await report(["replay", box.id], project({ egress, authorization }));
  expect(same).toMatchObject({ same: 6, changes: [], unjudged: [{ why: expect.stringContaining("path") }] });

  const stricter = { ...authorization, ...sources(), deny: [{ tool: "Write", input: { path: "/a" } }] };
  const cwd = project({ egress: { ...egress, deny: [] }, authorization: stricter });
  const { changes, unjudged, marks } = await report(["replay", box.id], cwd);
  expect(changes.map(({ was, now, action }) => `${was} ${now} ${action}`)).toEqual([
    `deny allow GET ${api.authority}/no`,
    `allow ask GET ${api.authority}/out`,
    "allow deny tool Write",
  ]);
  expect(marks.map(({ mark }) => mark)).toEqual(["untrusted", "sensitive"]);
  expect(unjudged[1]).toMatchObject({ action: "tool Write", why: "its input was not logged" });
  expect((await cli(["policy", "replay", box.id], { cwd })).stdout).toContain("3 would change, 2 would not, 2 cannot");
  expect(readFileSync(log, "utf8")).toBe(before);

  writeFileSync(log, before.replace(/.*"\/no".*\n/, ""));
  expect(await cli(["policy", "replay", box.id], { cwd })).toMatchObject({
    exitCode: 125,
    stderr: expect.stringContaining("is not intact"),
  });
});
