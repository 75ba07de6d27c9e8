/** The library's and the command line's ways to ask and to answer. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { formatApproval } from "../../../src/cli/approval-view.ts";
import { cli, STATE, sandbox, startCli } from "../../conformance/harness.ts";
import { held, outcomes } from "../../support/approvals.ts";

const SECRET = 'made-up-"secret"-0123456789';
let box: Awaited<ReturnType<typeof sandbox>>;

beforeAll(async () => {
  process.env.APPROVALS_TEST_KEY = SECRET;
  const policy = {
    authorization: { allow: [{ tool: "shell" }] },
    egress: { allow: ["api.example.test"] },
    credentials: { KEY: { from: "env:APPROVALS_TEST_KEY", hosts: ["api.example.test"] } },
  };
  box = await sandbox("container", policy, { shared: true });
});

test("an allowed tool call is the cause of the program that it starts", async () => {
  const { allowed, seq } = await box.authorize({ tool: "shell", input: { line: "true" } });
  await box.exec(["true"], { parent: seq });
  expect(allowed).toBe(true);
  expect(box.events().findLast(({ type }) => type === "exec").parent).toBe(seq);
});

test("a person sees the action and its chain, is told of a cut, and can see it whole", async () => {
  const cause = await box.authorize({ tool: "shell", input: {} });
  const input = { lines: [...Array(100).fill("filler"), "\x9b2K\u202ethe end"] };
  const verdict = box.authorize({ tool: "send", input, parent: cause.seq });
  input.lines = [];
  const [{ id }] = await held(box);
  const { stdout } = await cli(["approvals"]);
  expect(stdout).toMatch(new RegExp(`#1 run.start.*#${cause.seq} tool allow shell.*CUT.*approvals ${id}`, "s"));
  expect(stdout).not.toContain("the end");
  expect((await cli(["approvals", id.slice(0, 6)])).stdout).toContain("\\x9b2K\\u{202e}the end");

  for (const bad of [[id.slice(0, 3)], [""], [id, "--uses", "many"], [id, "--for", "5"]]) {
    expect((await cli(["approve", ...bad])).exitCode).toBe(125);
  }
  const denial = await cli(["deny", id.slice(0, 6).toUpperCase(), "--reason", "not today", "--json"]);
  expect(JSON.parse(denial.stdout)).toMatchObject({ id, approved: false });
  expect(await verdict).toMatchObject({ allowed: false, reason: "approval was denied: not today" });
  expect(JSON.stringify(outcomes(box.events()))).not.toContain("filler");
});

test("whatever a workload sends stays behind the bar, in rows that fit the terminal", async () => {
  const client = new AbortController();
  const verdict = box.authorize({ tool: "send", signal: client.signal });
  const [approval] = await held(box);
  const text = fc.array(fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("\n", "\r", " ".repeat(70), "\x1b[")));
  const property = fc.property(text, (parts) => {
    const { lines } = formatApproval({ ...approval, shown: { body: parts.join("") } }, { whole: true, columns: 60 });
    for (const row of lines.slice(lines.indexOf("  body:") + 1, -1)) expect(row).toMatch(/^ {2}[|+] \P{Cc}{0,56}$/u);
  });
  fc.assert(property, { seed: 5 });
  client.abort();
  expect((await verdict).allowed).toBe(false);
});

test("--watch --json prints each action as it comes, and --uses widens a grant", async () => {
  const watcher = startCli(["approvals", "--watch", "--json"]);
  const call = () => box.authorize({ tool: "send", input: { to: "twice" } });
  const first = call();
  const { id } = JSON.parse(await watcher.until(/\n/));
  expect((await cli(["approve", id, "--uses", "2"])).stdout).toMatch(/2 times in all/);
  expect([await first, await call()]).toMatchObject([{ allowed: true }, { allowed: true }]);
  const third = call();
  await box.deny(JSON.parse((await watcher.until(/\n.+\n/)).split("\n")[1]).id);
  expect((await third).allowed).toBe(false);
});

test("G4: a real credential in a tool's input reaches neither the log nor a prompt", async () => {
  const input = { header: `é Bearer ${SECRET}`, [SECRET]: [btoa(`user:${SECRET}`)] };
  const verdict = box.authorize({ tool: "send", input });
  const [approval] = await held(box);
  await box.approve(approval.id);
  await Promise.all([verdict, box.authorize({ tool: "shell", input })]);
  expect(approval.shown.warning).toMatch(/blanked/);
  for (const text of [JSON.stringify(approval), readFileSync(join(STATE, "runs", box.id, "events.jsonl"), "utf8")]) {
    expect(text).toContain("é Bearer ****");
    expect(text).not.toContain("0123456789");
    expect(text).not.toContain(input[SECRET][0]);
  }
});

test("a call that JSON cannot show truly is refused", async () => {
  const loop = {};
  loop.self = loop;
  const deep = JSON.parse(`{"a":${"[".repeat(64)}${"]".repeat(64)}}`);
  for (const input of [{ to: new Map([[1, 2]]) }, { n: Number.NaN }, { n: 1n }, loop, deep, [], null, "text"]) {
    await expect(box.authorize({ tool: "shell", input })).rejects.toThrow(/cannot be judged/);
  }
  await expect(box.authorize({ input: {} })).rejects.toThrow(/names no tool/);
  await expect(box.authorize({ tool: "shell", parent: 1e9 })).rejects.toThrow(/parent/);
});

test("G9: an answer in the same turn as the end comes too late", async () => {
  const own = await sandbox("container");
  const verdict = own.authorize({ tool: "send" });
  const [{ id }] = await held(own);
  own.close();
  await expect(own.approve(id)).rejects.toThrow(/run ended/);
  expect((await verdict).allowed).toBe(false);
  await expect(own.authorize({ tool: "send" })).rejects.toThrow(/has ended/);
});
