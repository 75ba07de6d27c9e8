/** `cofferdam hook` for an agent on the host. */
import { randomUUID } from "node:crypto";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { CLI, cli, directory, logOf, STATE, start, startCli } from "../../conformance/harness.ts";
import { held, outcomes, PATIENT } from "../../support/approvals.ts";

const RULES = { allow: [{ tool: "Read" }], deny: [{ tool: "Bash", input: { command: "rm *" } }] };
const BLOCKED = { exitCode: 2, stdout: "", stderr: expect.stringMatching(/\S/) };
const PASSED = { exitCode: 0, stdout: "", stderr: "" };
const live = () => readdirSync(join(STATE, "live"));

function session(settings = {}, env = {}) {
  const policy = join(
    directory({ "policy.json": JSON.stringify({ authorization: RULES, ...settings }) }),
    "policy.json",
  );
  const session_id = randomUUID();
  const payload = (tool_name, tool_input = {}, more = {}) =>
    JSON.stringify({ session_id, hook_event_name: "PreToolUse", cwd: "/project", tool_name, tool_input, ...more });
  const send = (input, ...flags) => startCli(["hook", "--policy", policy, ...flags], { input, env });
  return { policy, payload, send, call: (...fields) => send(payload(...fields)).done };
}

afterEach(async () => {
  await cli(["kill", "--all"]);
});

test("a session's calls are decided and logged in one run, however many start at once", async () => {
  const key = "made-up-secret-0123456789";
  const credentials = { KEY: { from: "env:HOOK_KEY", hosts: ["api.example.test"] } };
  const { call } = session({ credentials }, { HOOK_KEY: key });
  const calls = [
    call("Read", { key }),
    call("Bash", { command: "rm -r x" }),
    call("Read", {}, { hook_event_name: "BeforeTool" }),
  ];
  expect(await Promise.all(calls)).toMatchObject([PASSED, BLOCKED, PASSED]);
  expect(await call(undefined, undefined, { hook_event_name: "SessionEnd" })).toMatchObject(PASSED);
  await expect.poll(live, PATIENT).toEqual([]);

  const events = await logOf();
  expect(events.map(({ type }) => type)).toEqual(["run.start", "tool", "tool", "tool", "run.end"]);
  expect(JSON.stringify(events)).not.toContain(key);
  expect((await cli(["log", "verify", "last"])).exitCode).toBe(0);
});

test("a held call waits for a person, and a grant is bound to its directory", async () => {
  const { call } = session();
  const push = (cwd) => call("Bash", { command: "git push" }, { cwd });
  const first = push("/project");
  await cli(["approve", (await held())[0].id, "--for", "5m"]);
  expect([await first, await push("/project")]).toMatchObject([PASSED, PASSED]);
  const elsewhere = push("/other");
  await cli(["deny", (await held())[0].id, "--reason", "wrong repository"]);
  expect(await elsewhere).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("wrong repository") });
});

test("G9: a hook that runs out of time or is signalled blocks, and withdraws its call", async () => {
  const { call, payload, send } = session();
  await call("Read");
  expect(await send(payload("Write"), "--timeout", "1s").done).toMatchObject(BLOCKED);
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    await held(undefined, 0);
    const hook = send(payload("Write"));
    await held();
    hook.child.kill(signal);
    expect(await hook.done).toMatchObject(signal === "SIGTERM" ? BLOCKED : { signal });
  }
  await held(undefined, 0);
  expect(outcomes(await logOf()).slice(-2)).toMatchObject(Array(2).fill({ decision: "deny", via: "withdrawn" }));
});

test("G9: a kill blocks the held call, and every later one of that session", async () => {
  const { call } = session();
  const waiting = call("Write");
  await cli(["kill", (await held())[0].run]);
  expect(await waiting).toMatchObject(BLOCKED);
  expect(await call("Read")).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("was killed") });
});

test("a changed policy counts from the next call, and a revoked agent is blocked", async () => {
  const { call, policy } = session();
  expect(await call("Read")).toMatchObject(PASSED);
  writeFileSync(policy, JSON.stringify({ authorization: { deny: [{ tool: "Read" }] } }));
  expect(await call("Read")).toMatchObject(BLOCKED);
  await cli(["revoke", "--agent", "rogue"]);
  expect((await session({ agent: "rogue" }).call("Read")).stderr).toMatch(/revoked/);
});

test("what a session has read still counts once it is resumed", async () => {
  const allow = [{ tool: ["Read", "WebFetch", "Bash"] }];
  const { call } = session({
    authorization: { allow, untrusted: [{ tool: "WebFetch" }], sensitive: [{ tool: "Read" }] },
  });
  for (const tool of ["WebFetch", "Bash", "Read"]) expect(await call(tool)).toMatchObject(PASSED);
  await call(undefined, undefined, { hook_event_name: "SessionEnd" });
  const resumed = call("Bash");
  const [{ id, reason }] = await held();
  expect(reason).toMatch(/untrusted and sensitive/);
  await cli(["deny", id]);
  expect(await resumed).toMatchObject(BLOCKED);
});

test("the session's run ends with its agent", async () => {
  const { policy, payload } = session();
  const agent = `require("child_process").execSync(process.argv[1], { input: process.argv[2] })`;
  const command = `${process.execPath} ${CLI} hook --policy ${policy} || exit 2`;
  expect((await start([process.execPath, "-e", agent, command, payload("Read")]).done).exitCode).toBe(0);
  await expect.poll(live, PATIENT).toEqual([]);
  expect((await logOf()).at(-1)).toMatchObject({ type: "run.end", ending: "closed" });
});

test("every failure blocks, with exit 2 and a reason", async () => {
  const { payload, send, policy } = session();
  const allowed = payload("Read");
  const inputs = [
    "",
    "{",
    "null",
    payload("Read", null),
    payload("Read", "x"),
    payload("Read", {}, { hook_event_name: "Stop" }),
  ];
  const failures = [
    ...[...inputs, payload("Read", { text: "x".repeat(4e6) })].map((input) => send(input)),
    ...[["--unknown"], ["extra"], ["--timeout", "soon"], ["--policy", `${policy}.absent`]].map((flags) =>
      send(allowed, ...flags),
    ),
    send(null, "--timeout", "100ms"),
    startCli(["hook", "--policy", policy], { input: allowed, env: { COFFERDAM_HOME: join(policy, "below-a-file") } }),
  ];
  for (const { done } of failures) expect(await done).toMatchObject(BLOCKED);
  expect(await send(`\uFEFF${allowed}\r\n`).done).toMatchObject(PASSED);
});
