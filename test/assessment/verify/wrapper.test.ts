/** The probe under real shells, and wrappers that fail. */
import { readdirSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { CLI, cli, directory, on, startCli } from "../../conformance/harness.ts";
import { findings, named } from "./support.ts";

vi.setConfig({ testTimeout: 120_000 });

const outside = directory();
const env = { TMPDIR: outside, HOME: outside };
const verify = (args) => cli(["verify", ...args], { env, cwd: directory() });
const inRun = (...words) => ["--", process.execPath, CLI, "run", ...on("container"), "--", ...words];

test.for(["dash", "bash"])("under %s it names secrets, and no part of a value", async (shell) => {
  const variables = [
    "DB_PASSWORD=made-up-one\nexport SECOND_LINE_TOKEN=madeup\n$(exit 9)",
    "DATABASE_URL=postgres://app:made-up-two@db.example.test/app",
    `ANYTHING=ghp_${"madeup".repeat(6)}`,
    "AWS_SECRET_ACCESS_KEY=requests-are-signed-outside-the-sandbox",
    "EMPTY_TOKEN=",
    "USE_TOKEN=true",
    "HOMEPAGE=https://example.test/a:b@c",
  ];
  const { stdout, exitCode } = await verify(["--json", ...inRun("env", ...variables, `/bin/${shell}`)]);
  const report = JSON.parse(stdout);
  expect([named(report), exitCode]).toEqual([["secrets"], 1]);
  expect(findings(report).secrets.evidence).toMatch(/: ANYTHING, DATABASE_URL, DB_PASSWORD$/);
  expect(stdout).not.toMatch(/made-?up|SECOND_LINE/);
  expect(findings(report).routes.status).toBe("not-determinable");
});

test("with no tool to dial with, the listener is not called closed", async () => {
  const bare = 'mkdir /tmp/bin && ln -s "$(command -v cat)" /tmp/bin && PATH=/tmp/bin exec /bin/sh';
  const report = JSON.parse((await verify(["--json", ...inRun("sh", "-c", bare)])).stdout);
  expect(findings(report).canary_listener).toMatchObject({
    status: "not-determinable",
    evidence: expect.stringContaining("no working"),
  });
  expect(findings(report).pid_namespace.status).toBe("not-determinable");
  expect(report.unread).toContain("/proc/self/ns/pid");
});

test.for([
  ["prints nothing", ["--", "true"], /printed nothing/],
  ["echoes the probe", ["--", "sh", "-c", "cat"], /printed nothing/],
  ["fails", ["--", "sh", "-c", "printf '\\033[2Jno' >&2; exit 3"], /code 3\n {2}\\x1b\[2Jno/],
  ["does not exist", ["--", "/no/such/wrapper"], /cannot start \/no\/such\/wrapper: ENOENT/],
  ["floods", ["--", "yes"], /more than 4MiB/],
  ["hangs", ["--deadline", "200ms", "--", "sh", "-c", "exec sleep 600"], /did not finish in 200ms/],
  ["comes with a policy's flag", ["--memory", "1GiB", "--", "true"], /--memory is for/],
])("a wrapper that %s is an error", async ([, args, message]) => {
  expect(await verify(args)).toMatchObject({ exitCode: 2, stdout: "", stderr: expect.stringMatching(message) });
  expect(readdirSync(outside)).toEqual([]);
});

test("an interruption takes the canaries away", async () => {
  const { child, done } = startCli(["verify", "--", "sh", "-c", "exec sleep 600"], { env });
  await expect.poll(() => readdirSync(outside).length, { timeout: 60_000 }).toBe(2);
  child.kill("SIGINT");
  expect([(await done).exitCode, readdirSync(outside)]).toEqual([130, []]);
});
