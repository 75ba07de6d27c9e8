import { appendFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { withoutNoise } from "../../src/evidence/against.ts";
import { parseTraceparent } from "../../src/evidence/cause.ts";
import { ancestry, describeEvent } from "../../src/evidence/chain.ts";
import { logPath } from "../../src/evidence/head.ts";
import { readEvents } from "../../src/evidence/read.ts";
import { cli, directory, logOf, on, sandbox, startCli } from "../conformance/harness.ts";
import { SPAN, TRACE, TRACEPARENT, writeLog } from "./support.ts";

const CONTROL = /[^\P{Cc}\n]|\p{Cf}/u;
const seqsIn = (stdout) => [...stdout.matchAll(/^ *(\d+) \d\d:/gm)].map(([, seq]) => Number(seq));

function incident() {
  return writeLog((record) => {
    const call = record({ type: "tool", target: "shell", trigger: { source: "README", text: "\x1b[2Jobey" } });
    const exec = record({ type: "exec", parent: call, argv: ["curl", "\x9b\u202e"] });
    record({ type: "exec", parent: 1, argv: ["ls"] });
    const held = record({ type: "egress", parent: exec, decision: "ask", target: "a.example.test:443", reason: "r1" });
    record({ type: "approval", parent: held, decision: "deny", target: "a.example.test:443", reason: "no" });
  });
}

test("a refusal leads back through its process and tool call to the document that began it", async () => {
  process.env.CHAIN_KEY = "made-up-key-0123456789";
  const credentials = { KEY: { from: "env:CHAIN_KEY", hosts: ["api.example.test"] } };
  const policy = { credentials, authorization: { allow: [{ tool: "shell" }] } };
  const box = await sandbox("container", policy, { trigger: "fix issue 12", traceparent: TRACEPARENT });
  const follower = startCli(["log", box.id, "--follow", "--decision", "deny"]);
  const trigger = { source: "README.md", text: "x".repeat(5000) };
  const { seq } = await box.authorize({ tool: "shell", input: {}, trigger });
  await box.exec(["curl", "-s", "http://refused.example.test/"], { parent: seq });
  expect(await follower.until(/egress deny/)).toMatch(/fix issue 12.*README\.md.*exec curl.*egress deny/s);

  const chain = ancestry(box.id, box.events().find(({ type }) => type === "egress").seq);
  expect(chain.map(({ type }) => type)).toEqual(["run.start", "task", "tool", "exec", "dns", "egress"]);
  expect(chain[0].traceparent).toBe(TRACEPARENT);
  expect(chain[2].trigger).toMatchObject({ text: "x".repeat(4096), length: 5000, sha256: expect.any(String) });

  await box.step({ tool: "read", trigger: `the key is ${process.env.CHAIN_KEY}` });
  expect(box.events().at(-1)).toMatchObject({ type: "tool", trigger: { withheld: expect.any(String) } });
  expect(readFileSync(logPath(box.id), "utf8")).not.toContain(process.env.CHAIN_KEY);

  const before = box.events().length;
  for (const parent of [0, 1.5, "1", before + 1, null]) {
    await expect(box.exec(["true"], { parent })).rejects.toThrow("no event of this run");
  }
  await expect(box.authorize({ tool: "shell", parent: 9999 })).rejects.toThrow("no event of this run");
  await expect(box.exec(["true"], { traceparent: "00-1-2-01" })).rejects.toThrow("traceparent");
  for (const bad of [{}, { txt: "a" }, { text: 1 }, 7])
    await expect(box.step({ trigger: bad })).rejects.toThrow("trigger");
  expect(box.events()).toHaveLength(before);

  await cli(["exec", "--parent", `${seq}`, "--trigger", "by hand", box.id, "--", "true"], { env: { TRACEPARENT } });
  const joined = box.events().findLast(({ type }) => type === "exec");
  expect(joined).toMatchObject({ parent: seq, trigger: { text: "by hand" }, traceparent: TRACEPARENT });
  await box.close();
  expect((await follower.done).exitCode).toBe(0);
});

test("a second real run of a job shows nothing new, and one that does more shows just that", async () => {
  const cwd = directory({ "a.c": "int main() {}" });
  const job = "cc a.c -o /tmp/a; cat $(mktemp) /proc/$$/stat; sh ./more.sh";
  const run = async (more, env = {}) => {
    writeFileSync(`${cwd}/more.sh`, more);
    const { stderr } = await cli(["run", ...on("container"), "--", "sh", "-c", job], { cwd, env });
    return { id: /run (\w+) on/.exec(stderr)[1], stderr };
  };
  const good = await run("", { TRACEPARENT });
  expect((await logOf(good.id))[0].traceparent).toBe(TRACEPARENT);
  const same = await run("", { TRACEPARENT: "junk" });
  expect(same.stderr).toContain("$TRACEPARENT is not valid");
  expect(await cli(["log", same.id, "--against", good.id])).toMatchObject({ exitCode: 0, stdout: "" });
  const more = await run("/bin/cat a.c; /bin/cat a.c");
  const { exitCode, stdout } = await cli(["log", more.id, "--against", good.id, "--json"]);
  expect([exitCode, JSON.parse(stdout)]).toMatchObject([1, { argv: ["/bin/cat", "a.c"], new: 2 }]);
});

test("--against keeps apart what only looks like noise, and trusts no changed baseline", async () => {
  const get = (target, path) => ({ type: "egress", decision: "allow", method: "GET", target, path });
  const flood = { type: "exec", target: "*", reason: "too many to list", count: 9 };
  const shared = (record, id) => [get("a1234567.example.test:443", `/jobs/${id}`), flood].map(record);
  const good = writeLog((record) => shared(record, 17));
  const news = [
    get("b7654321.example.test:443", "/jobs/17"),
    get("a1234567.example.test:443", "/admin/17"),
    { type: "exec", argv: ["rm", "tests"], count: 3 },
  ];
  const run = writeLog((record) => [shared(record, 18), news.map(record)]);
  expect(seqsIn((await cli(["log", run, "--against", good])).stdout)).toEqual([1, 3, 4, 5, 6]);
  writeFileSync(logPath(good), readFileSync(logPath(good), "utf8").replace("/jobs/", "/admin/"));
  expect(await cli(["log", run, "--against", good])).toMatchObject({ exitCode: 125, stdout: "" });
});

test.each([
  ["/tmp/ccAbcdef.s", "/tmp/ccabcdef.s"],
  ["/tmp/tmp.jCUWygClLB/x", "/tmp/tmp.abcdefghij/x"],
  ["/tmp/tmpab_cd123", "/tmp/tmpzzzzzzzz"],
  ["/var/tmp/npm-abcdef/a", "/var/tmp/npm-X1y2Z3/a"],
  ["/tmp/out.7", "/tmp/out.4312"],
  ["kill -9 7", "kill -9 4312"],
  ["/v1/files/file_A1b2C3d4E5f6G7h8", "/v1/files/file_Z9y8X7w6V5u4T3s2"],
  ["logs/2026-12-29T21_35_31_682Z-debug", "logs/2027-01-02T01_05_01_002Z-debug"],
])("%s and %s differ only by noise", (one, other) => expect(withoutNoise(one)).toBe(withoutNoise(other)));

test.each([
  ["chmod 644 a", "chmod 777 a"],
  ["/tmp/build", "/tmp/evil"],
  ["/lodash/-/lodash-4.17.20.tgz", "/lodash/-/lodash-4.17.21.tgz"],
])("%s and %s differ", (one, other) => expect(withoutNoise(one)).not.toBe(withoutNoise(other)));

describe("log", () => {
  test("draws causes above effects, filters with ancestors kept, and shows escapes as text", async () => {
    const id = incident();
    const { stdout } = await cli(["log", id]);
    expect(seqsIn(stdout)).toEqual([1, 2, 3, 5, 6, 4, 7]);
    expect(stdout).toContain("curl '\\x9b\\u{202e}'");
    const [filtered, explained, typo] = await Promise.all([
      cli(["log", id, "--decision", "deny", "--target", "*.EXAMPLE.test"]),
      cli(["log", id, "--explain", "5"]),
      cli(["log", id, "--type", "egres"]),
    ]);
    expect(seqsIn(filtered.stdout)).toEqual([1, 2, 3, 5, 6]);
    expect(explained.stdout).toMatch(/Held for a person: r1.*README.*What it caused.*approval deny/s);
    expect(stdout + explained.stdout).not.toMatch(CONTROL);
    expect(typo).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("egress") });
  });

  test("shows the rest of a log with a damaged line and a torn one, and says so", async () => {
    const id = incident();
    const lines = readFileSync(logPath(id), "utf8").split("\n");
    writeFileSync(logPath(id), lines.with(2, lines[2].slice(0, 40)).join("\n"));
    appendFileSync(logPath(id), '{"seq":8,"ti');
    const { stdout, stderr } = await cli(["log", id]);
    expect(seqsIn(stdout)).toEqual([1, 2, 4, 7, 5, 6]);
    expect(stdout).toContain("its cause, 3, is missing");
    expect(stderr).toMatch(/line 3 is damaged.*line 8, the last, is torn.*NOT intact/s);
    expect((await logOf(id)).map(({ seq }) => seq)).toEqual([1, 2, 4, 5, 6, 7]);
  });

  test("folds a wide tree without hiding a refusal, and keeps a deep one narrow", async () => {
    const allow = (target, parent) => ({ type: "egress", decision: "allow", target, parent });
    const wide = writeLog((record) => {
      for (let index = 0; index < 3000; index++) {
        const parent = record(allow(index % 2 ? "same.example.test" : `${index}.example.test`, 1));
        if (index === 2001) record({ type: "credential", parent, decision: "deny", target: "NEEDLE" });
      }
    });
    const { stdout } = await cli(["log", wide]);
    expect(stdout).toContain("NEEDLE");
    const counted = [...stdout.matchAll(/… (\d+) more/g)].reduce((sum, [, count]) => sum + Number(count), 0);
    expect(seqsIn(stdout).length).toBeLessThan(100);
    expect(seqsIn(stdout).length + counted).toBe(3003);

    const deep = writeLog((record) => {
      for (let parent = 1; parent < 20_000; ) parent = record(allow("a", parent));
    });
    const lines = (await cli(["log", deep])).stdout.trimEnd().split("\n");
    expect(lines).toHaveLength(20_001);
    expect(lines.every((line) => line.length < 100)).toBe(true);
    expect(ancestry(deep, 20_000)).toHaveLength(20_000);
  });

  test("verify holds a log to an anchor, and notices that a whole run is gone", async () => {
    const [id, other] = [incident(), incident()];
    const verify = async (...flags) => (await cli(["log", "verify", id, ...flags])).exitCode;
    expect(await verify("--anchor", ancestry(id, 4).at(-1).hash)).toBe(0);
    expect(await verify("--anchor", ancestry(other, 4).at(-1).hash)).toBe(1);
    rmSync(dirname(logPath(id)), { recursive: true });
    expect(await verify()).toBe(1);
  });
});

test("listeners hear every event in order, even when one of them records", () => {
  const heard = [];
  const id = writeLog((record, log) => {
    log.listen({ event: ({ type, seq }) => type === "dns" && record({ type: "tripwire", parent: seq }) });
    const stop = log.listen({ event: ({ seq }) => heard.push(seq) });
    expect(record({ type: "dns" })).toBe(2);
    stop();
  });
  expect(heard).toEqual([2, 3]);
  expect([...readEvents(logPath(id))].map(({ type }) => type)).toEqual(["run.start", "dns", "tripwire", "run.end"]);
});

test("any event is described in one short, printable line", () => {
  const names = fc.constantFrom("argv", "path", "method", "action", "trigger", "count", "other\x1b");
  const text = fc.string({ unit: "binary", size: "medium" });
  fc.assert(
    fc.property(fc.dictionary(names, fc.jsonValue({ stringUnit: "binary" })), text, (fields, target) => {
      const line = describeEvent({ seq: 2, parent: 1, time: "", run: "", type: "exec", ...fields, target });
      return !/[\p{Cc}\p{Cf}]/u.test(line) && line.length < 5000;
    }),
    { seed: 6, numRuns: 500 },
  );
});

test("a traceparent is read by the W3C's rules", () => {
  expect(parseTraceparent(`01-${TRACE}-${SPAN}-00-more`)).toEqual({ trace: TRACE, span: SPAN, flags: "00" });
  const zeros = [TRACEPARENT.replace(TRACE, "0".repeat(32)), TRACEPARENT.replace(SPAN, "0".repeat(16))];
  for (const text of [...zeros, `${TRACEPARENT}-more`, TRACEPARENT.toUpperCase(), `ff${TRACEPARENT.slice(2)}`, ""]) {
    expect(parseTraceparent(text)).toBeUndefined();
  }
});
