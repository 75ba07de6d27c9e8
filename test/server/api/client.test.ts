/** The built command, dashboard and library against the built server, which has a state directory of its own. */
import { hash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Connection } from "../../../src/client/connection.ts";
import { jsonFrame, Wire } from "../../../src/client/wire/frames.ts";
import { entryFrame } from "../../../src/client/wire/tree.ts";
import { CLI, cli, directory, Sandbox, STATE, start, startCli } from "../../conformance/harness.ts";
import { textBelow } from "../../support/text-below.ts";
import { listen } from "../../support/upstream.ts";
import { CONTAINER, KEY, spawnServer } from "../harness.ts";
import { PATIENT } from "./support.ts";

const ceiling = { ...CONTAINER, authorization: { ask: [{ tool: "deploy" }] } };
const config = { drain: "1ms", tenants: { default: { ceiling } } };
let server = await spawnServer(config);
const made = await cli(["keys", "create", "--json"], { env: { COFFERDAM_HOME: server.home } });
const AGENT = JSON.parse(made.stdout).secret;

const env = { COFFERDAM_SERVER: server.url, COFFERDAM_API_KEY: KEY };
const there = (args, options = {}) => cli(args, { ...options, env: { ...env, ...options.env } });
const json = async (args, options?) => JSON.parse((await there([...args, "--json"], options)).stdout);

/** With an agent's key, unless told otherwise. */
async function remote(files = {}, { url = server.url, key = AGENT, ...options } = {}) {
  const box = await Sandbox.create({ server: { url, key }, workspace: { path: directory(files) } }, options);
  onTestFinished(() => box.close());
  return Object.assign(box, { sh: (script) => box.exec(["sh", "-c", script]) });
}

async function hold(box) {
  const verdict = box.authorize({ tool: "deploy" });
  return { verdict, id: await vi.waitUntil(() => box.approvals()[0]?.id, PATIENT) };
}

test("a workspace's secrets never reach the server, until they are revealed", async () => {
  const files = { ".env": "KEY=made-up-hidden-value", ".npmrc": "//a.example.test/:_authToken=made-up-npm-token\n" };
  const box = await remote({ ...files, plain: "made-up-control" });
  expect(new Set(textBelow(server.home).match(/made-up-(control|hidden|npm)/g))).toEqual(new Set(["made-up-control"]));
  expect((await box.close()).hidden).toEqual([".env", ".npmrc"]);
  await using shown = await Sandbox.create({
    server: { url: server.url, key: AGENT },
    workspace: { path: box.workspace, reveal: [".env"] },
  });
  expect(await shown.files.read(".env")).toBe(files[".env"]);
});

test("the commands act on the server's runs, and each within its key's role", async () => {
  const box = await remote({ kept: "1\n" });
  await box.sh("echo 2 > kept");
  const { id, verdict } = await hold(box);
  const agent = { env: { COFFERDAM_API_KEY: AGENT } };
  const [here, listed, held, radius, refused] = await Promise.all([
    cli(["ps", "--json"]),
    json(["ps"]),
    json(["approvals"]),
    json(["radius", box.id]),
    there(["approve", id], agent),
  ]);
  expect([JSON.parse(here.stdout), listed]).toMatchObject([[], [{ id: box.id, workspace: box.workspace }]]);
  expect([held, radius]).toMatchObject([[{ id }], { run: box.id, isolation: "container" }]);
  expect(refused).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("approver or admin") });
  expect((await there(["approvals"])).stdout).toMatch(/action: deploy.*what led to it:\n {2}\| #1 run\.start/s);
  await expect(box.approve(id)).rejects.toThrow("approver or admin");
  expect((await there(["approve", id.slice(0, 8)])).exitCode).toBe(0);
  expect(await verdict).toMatchObject({ allowed: true });

  expect(await there(["exec", "last", "cat", "kept", "-"], { input: "in" })).toMatchObject({ stdout: "2\nin" });
  expect(await json(["kill", box.id])).toMatchObject([{ id: box.id, forced: false }]);
  expect(await box.ended).toMatchObject({ ending: "killed", changes: [{ path: "kept" }] });

  const elsewhere = { env: { COFFERDAM_HOME: directory() } };
  const [log, verified, diff, astray] = await Promise.all([
    there(["log", box.id, "--json"]),
    json(["log", "verify", box.id]),
    there(["diff", box.id], elsewhere),
    there(["apply", box.id], elsewhere),
  ]);
  expect(log.stdout.trim().split("\n").map(JSON.parse)).toEqual(box.events());
  expect(verified).toMatchObject({ intact: true, status: "ended" });
  expect(diff.stdout).toContain("-1\n+2\n");
  expect(astray).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("was not sent from here") });
  expect(await json(["apply", box.id])).toMatchObject({ applied: [{ path: "kept" }] });
  expect(readFileSync(join(box.workspace, "kept"), "utf8")).toBe("2\n");
});

test("they pause, save, fork and restore one, and what a snapshot leaves here goes with it", async () => {
  const box = await remote();
  await box.sh("echo work > file");
  expect(await json(["pause", box.id])).toMatchObject({ paused: true });
  await expect.poll(() => box.paused, PATIENT).toBe(true);
  const saved = await json(["snapshot", box.id, "--expires", "10m"]);
  await json(["resume", box.id]);
  const copies = await Promise.all([
    there(["fork", box.id, "cat", "file"]),
    there(["run", "--from", saved.id, "cat", "file"]),
  ]);
  expect(copies.map(({ stdout }) => stdout)).toEqual(["work\n", "work\n"]);
  expect(await json(["snapshot", "list"])).toEqual([saved]);

  const kept = () => readdirSync(join(STATE, "remote/work"));
  const before = kept();
  const record = join(STATE, "remote", hash("sha256", server.url).slice(0, 16), `${saved.id}.json`);
  writeFileSync(record, readFileSync(record, "utf8").replace(saved.expires, "2020-01-01T00:00:00Z"));
  await remote();
  expect(before.filter((name) => !kept().includes(name))).toHaveLength(1);
  expect(await box.changes()).toMatchObject([{ path: "file" }]);
  expect(await json(["snapshot", "remove", saved.id.slice(0, 6)])).toEqual([{ id: saved.id }]);
});

test("run works from a state directory on an overlay, as inside Docker", async () => {
  const top = directory({ "lower/x": "", "upper/x": "", "work/x": "", "state/x": "" });
  const layers = `lowerdir=${top}/lower,upperdir=${top}/upper,workdir=${top}/work`;
  const mount = `mount -t overlay -o userxattr,${layers} o ${top}/state && exec "$@"`;
  const cwd = directory({ ".env": "KEY=made-up", "gone/file": "", stays: "" });
  const command = [process.execPath, CLI, "run", "--apply", "sh", "-c", "ls -A; rm -r gone"];
  const result = await start(["unshare", "-Ucm", "--keep-caps", "sh", "-c", mount, "sh", ...command], {
    cwd,
    env: { ...env, COFFERDAM_HOME: `${top}/state/s` },
  }).done;
  expect(result, result.stderr).toMatchObject({ exitCode: 0, stdout: "gone\nstays\n" });
  expect(readdirSync(cwd)).toEqual([".env", "stays"]);
});

test("the dashboard shows, approves, applies and kills there", async () => {
  const ui = startCli(["ui", "--json"], { env });
  const box = await remote();
  await box.sh("echo 1 > made");
  const { id, verdict } = await hold(box);
  const { origin, hash: code } = new URL(JSON.parse(await ui.until("\n")).link);
  const headers = { origin, "content-type": "application/json" };
  async function page(path, body?) {
    const reply = await fetch(origin + path, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) });
    expect(reply.status, path).toBe(200);
    return reply.json();
  }
  headers.authorization = `Bearer ${(await page("/session", { code: code.slice("#code=".length) })).token}`;
  const run = `/api/runs/${box.id}`;
  expect(await page("/api/runs")).toContainEqual(expect.objectContaining({ id: box.id, status: "live" }));
  expect((await page(`${run}/events`)).rows).toHaveLength(box.events().length);
  expect(await page(`${run}/verify`)).toMatchObject({ intact: true });
  expect(await page(`${run}/radius`)).toMatchObject({ run: box.id });
  expect(await page(`${run}/approvals/${id}`)).toMatchObject({ id, target: "deploy" });
  await page(`/api/approvals/${id}`, { approved: false, reason: "not today" });
  expect(await verdict).toMatchObject({ allowed: false, reason: expect.stringContaining("not today") });
  expect(await page("/api/kill", { target: { all: true } })).toMatchObject([{ id: box.id }]);
  await box.ended;
  const shown = JSON.stringify(await page(`${run}/diff`, {})).match(/(?<="stamp":")[^"]+/g);
  expect(await page(`${run}/apply`, { paths: ["made"], shown })).toMatchObject({ applied: 1 });
  expect(readdirSync(box.workspace)).toEqual(["made"]);
  ui.child.kill("SIGINT");
  expect(await ui.done).toMatchObject({ exitCode: 0 });
});

test("whoever means a server never gets a sandbox here", async () => {
  vi.stubEnv("COFFERDAM_API_KEY", "");
  const create = (where) => Sandbox.create({ ...CONTAINER, server: where, workspace: { path: directory() } });
  await expect(create(undefined)).rejects.toThrow("no plain URL");
  await expect(Sandbox.create(CONTAINER, { server: server.url })).rejects.toThrow("server is no option");
  await expect(create(server.url)).rejects.toThrow("COFFERDAM_API_KEY");
  await expect(create({ url: server.url, key: "wrong" })).rejects.toThrow("unknown or revoked");
  // Making one connects to nothing.
  expect(() => new Connection({ url: "http://server.invalid", key: KEY })).toThrow("in the clear");
  expect(await there(["log", "prune"])).toMatchObject({
    exitCode: 125,
    stderr: expect.stringContaining("does not work against a server"),
  });
});

describe("a server's account of the changes", () => {
  /** Passes everything on to the real server, but for the changes. */
  async function applyFrom(entries) {
    const front = await listen(
      createServer((asked, answer) => {
        const { method, url, headers } = asked;
        if (method === "POST" && url.endsWith("/work")) {
          return answer.end(Buffer.concat([...entries.map(entryFrame), jsonFrame(Wire.end, { final: true })]));
        }
        const onward = request(server.url + url, { method, headers }, (reply) => {
          reply.on("error", () => {}).pipe(answer.writeHead(reply.statusCode, reply.headers));
        });
        asked.pipe(onward.on("error", () => answer.destroy()));
      }),
    );
    onTestFinished(front.close);
    const box = await remote({ ".env": "KEY=made-up" }, { url: `http://127.0.0.1:${front.port}` });
    await box.close();
    return { box, applying: box.apply() };
  }

  test("is held to the rules that a workload's are", async () => {
    const { box, applying } = await applyFrom([".env", ".envrc", "plain"].map((path) => ({ path, kind: "file" })));
    expect((await applying).leftOut.map(({ leftOut }) => leftOut)).toEqual(["hidden", "held"]);
    expect(readdirSync(box.workspace)).toEqual([".env", "plain"]);
  });

  test("cannot lead out of the workspace", async () => {
    const target = directory();
    const entries = [
      { path: "link", kind: "symlink", target },
      { path: "link/out", kind: "file" },
    ];
    await expect((await applyFrom(entries)).applying).rejects.toThrow("is in no directory of the tree");
    expect(readdirSync(target)).toEqual([]);
  });
});

test.each([
  ["SIGKILL", "the connection to the server was lost"],
  ["SIGTERM", "the server was shut down"],
])("when the server gets %s, the run ends and says so, and the next server has its work", async (signal, detail) => {
  const box = await remote();
  await box.sh("echo 1 > made");
  const { exited } = box.spawn(["sleep", "600"]);
  server.child.kill(signal);
  expect(await exited).toBe(137);
  expect(await box.ended).toMatchObject({ ending: "failed", detail: expect.stringContaining(detail) });
  await server.done;
  await expect(remote()).rejects.toThrow(`cannot reach ${server.url}`);
  server = await spawnServer(config, { home: server.home, args: ["--port", new URL(server.url).port] });
  expect((await server.call("GET", "/v2/sandboxes")).body).toEqual([]);
  await box.apply();
  expect(readdirSync(box.workspace)).toEqual(["made"]);
});
