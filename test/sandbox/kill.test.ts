import { execFileSync, spawnSync } from "node:child_process";
import { appendFileSync, existsSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { kill } from "../../dist/index.js";
import { HELPER_PATH } from "../../src/paths.ts";
import { processStatus } from "../../src/sandbox/runs/owner.ts";
import { upperOf } from "../../src/state/workspace/state.ts";
import { cli, directory, logOf, on, processesOf, STATE, sandbox, start, startCli } from "../conformance/harness.ts";
import { startOAuth } from "../support/servers/oauth.ts";
import { listen, startUpstream } from "../support/upstream.ts";

const poll = (read) => expect.poll(read, { timeout: 30_000, interval: 10 });

function startRun(policy, script, env = {}) {
  const file = join(directory({ "policy.json": JSON.stringify(policy) }), "policy.json");
  const args = ["run", ...on("container"), "--policy", file, "--", "sh", "-c", `echo $COFFERDAM_RUN; ${script}`];
  return startCli(args, { cwd: directory(), env });
}

test("a tenant's runs are all cut off before any is cleaned up, and no other's is", async () => {
  const boxes = await Promise.all(["a", "a", "a", "b"].map((tenant) => sandbox("container", { tenant })));
  await boxes[0].sh("sleep 600 >/dev/null 2>&1 &");
  await expect(kill({})).rejects.toThrow(/say which runs/);
  const killing = kill({ tenant: "a" }, { by: "the dashboard", reason: "incident 7" });
  for (const box of boxes.slice(0, 3)) await expect(box.exec(["true"])).rejects.toThrow(/killed by the dashboard/);
  expect(await killing).toMatchObject(Array(3).fill({ tenant: "a", forced: false, problems: [] }));
  expect(await boxes[3].exec(["true"])).toMatchObject({ exitCode: 0 });
  expect(boxes[0].events().filter(({ type }) => type === "kill")).toMatchObject([
    { action: "cut", reason: "incident 7" },
    { action: "freeze", processes: expect.arrayContaining([expect.objectContaining({ command: "sleep 600" })]) },
    { action: "revoke" },
    { action: "destroy" },
  ]);
});

test.each(["http", "https"])("what the kernel has yet to send over %s is dropped", async (protocol) => {
  let upload;
  const api = await startUpstream({ protocol, handler: (request) => (upload = request) });
  onTestFinished(api.close);
  const box = await sandbox("container", { egress: api.egress });
  box.spawn(["sh", "-c", `curl -sT - ${api.url} < /dev/zero`]);
  const unsent = () => {
    // The peer's address, the state, and the length of the send queue.
    const row = new RegExp(`:\\w{4} 0100007F:${api.port.toString(16).padStart(4, "0")} \\w\\w (\\w+):`, "i");
    return Number.parseInt(row.exec(readFileSync("/proc/net/tcp", "utf8"))?.[1] ?? "0", 16);
  };
  await poll(() => upload && unsent()).toBeGreaterThan(100_000);
  await kill({ run: box.id });
  expect(unsent()).toBe(0);
});

test("past a stopped supervisor, tokens are revoked and a late approval lets nothing out", async () => {
  const [oauth, api] = await Promise.all([startOAuth(), startUpstream()]);
  onTestFinished(() => Promise.all([oauth.close(), api.close()]));
  const credentials = { TOKEN: { from: "env:CLIENT_SECRET", hosts: [api.authority], mint: oauth.mint } };
  const egress = { ...api.egress, ask: [`POST ${api.authority}`] };
  const script = `curl -s -X POST ${api.url} & sleep 600`;
  const running = startRun({ credentials, egress }, script, { CLIENT_SECRET: oauth.key });
  const id = (await running.until(/\n/)).trim();
  await running.until(/is held/, "stderr");
  const [held] = JSON.parse((await cli(["approvals", "--json"])).stdout);
  const ask = ["-s", "-o/dev/null", "-w%{http_code}", "--noproxy", "*", "--cacert", oauth.caFile];
  const status = async () =>
    (await start(["curl", ...ask, "--oauth2-bearer", oauth.issued[0], `${oauth.mint.issuer}/api`]).done).stdout;
  expect(await status(), "the control").toBe("200");

  running.child.kill("SIGSTOP");
  const approving = cli(["approve", held.id]);
  // As if it had stopped in the middle of a line.
  appendFileSync(join(STATE, "runs", id, "events.jsonl"), '{"seq":99,');
  const killers = await Promise.all([cli(["kill", "--all"]), cli(["kill", id])]);
  expect(killers).toMatchObject([{ exitCode: 0 }, { exitCode: 0 }]);
  expect(await status()).toBe("401");

  running.child.kill("SIGCONT");
  expect(await running.done).toMatchObject({ exitCode: 137 });
  expect((await approving).exitCode).not.toBe(0);
  expect(api.requests).toEqual([]);
  expect(await cli(["log", "verify", id])).toMatchObject({ exitCode: 0 });
  expect((await logOf(id)).filter(({ type }) => type === "run.end")).toHaveLength(1);
});

test("a token that cannot be revoked is reported, and the run is ended all the same", async () => {
  const oauth = await startOAuth();
  const credentials = { TOKEN: { from: "env:CLIENT_SECRET", hosts: [oauth.authority], mint: oauth.mint } };
  const running = startRun({ credentials }, "sleep 600", { CLIENT_SECRET: oauth.key });
  const id = (await running.until(/\n/)).trim();
  await oauth.close();
  expect(await cli(["kill", id])).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("not revoked yet") });
  expect(processesOf(id)).toEqual([]);
  expect(await running.done).toMatchObject({ exitCode: 137 });
  expect(await logOf(id)).toContainEqual(expect.objectContaining({ type: "kill", action: "revoke-failed" }));
});

test("a run that is still starting never runs its workload", async () => {
  const sockets = [];
  const source = await listen(createServer((socket) => sockets.push(socket)));
  onTestFinished(source.close);
  const command = ["bash", "-c", `cat < /dev/tcp/127.0.0.1/${source.port}`];
  const running = startRun({ agent: "slow", credentials: { KEY: { from: { command }, hosts: ["api.example.test"] } } });
  await poll(() => sockets.length).toBe(1);
  expect(await kill({ agent: "slow" })).toMatchObject([{ forced: false, problems: [] }]);
  sockets[0].end("made-up-key-0123456789");
  expect(await running.done).toMatchObject({ stdout: "", stderr: expect.stringContaining("it was killed by") });
});

test.each([
  ["a timer's SIGCONT", []],
  ["forking and exiting", ["move"]],
])("%s does not get a process out of the freeze", async (_how, args) => {
  const path = directory();
  execFileSync("cc", ["-o", join(path, "restless"), join(import.meta.dirname, "restless.c"), "-lrt"]);
  const sizeOf = (file) => (existsSync(file) ? statSync(file).size : 0);
  const outside = directory();
  const control = start([join(path, "restless")], { cwd: outside });
  const whileControlAdvances = async () => {
    const from = sizeOf(join(outside, "progress"));
    await poll(() => sizeOf(join(outside, "progress")) - from).toBeGreaterThan(100);
  };
  await whileControlAdvances();
  control.child.kill("SIGSTOP");
  await whileControlAdvances();

  const box = await sandbox("container", { workspace: { path }, limits: { cpus: 0.3 } });
  box.spawn(["./restless", ...args]);
  await poll(() => box.files.stat("progress")).toBeDefined();
  const progress = join(upperOf(join(STATE, "runs", box.id, "workspace"), 0), "progress");
  await box.pause();
  const frozenAt = sizeOf(progress);
  await whileControlAdvances();
  expect(sizeOf(progress)).toBe(frozenAt);
  await box.resume();
  await poll(() => sizeOf(progress)).toBeGreaterThan(frozenAt);
});

test("a process that only has the same id is not signalled", async () => {
  const { child, done } = start(["sleep", "600"]);
  const started = Number(processStatus(child.pid)[19]);
  const signal = (number, time) => spawnSync(HELPER_PATH, ["signal", number, child.pid, time].map(String)).status;
  expect([signal(9, started - 1), signal(15, started)]).toEqual([0, 0]);
  expect(await done).toMatchObject({ signal: "SIGTERM" });
});
