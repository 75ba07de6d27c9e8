import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { expect, test } from "vitest";
import { cli, PRIVILEGED, project, text } from "./stage.ts";

const SCHEMA = new URL(
  "../../../node_modules/@microsoft/sarif-multitool-ts/assets/sarif-2.1.0.schema.json",
  import.meta.url,
);
const PLAIN = "services: { a: { image: i } }";

test("the exit code is 0 when clean, 1 at the threshold, 2 when unreadable, and 125 when misused", () => {
  const cwd = project({ "compose.yaml": PLAIN, "pod.yaml": PRIVILEGED, "bad.yaml": "kind: [" });
  const calls = [
    ["compose.yaml"],
    ["compose.yaml", "--fail-on", "medium"],
    ["pod.yaml"],
    ["pod.yaml", "bad.yaml"],
    [],
    [".", "--fail-on", "worst"],
  ];
  expect(calls.map((args) => cli(args, { cwd }).code)).toEqual([0, 1, 1, 2, 125, 125]);
});

test("a finding has its place, effect, scenario and fix, and a workload its four layers", () => {
  const cwd = project({ "pod.yaml": PRIVILEGED });
  const { files, findings, workloads } = JSON.parse(cli([".", "--json"], { cwd }).stdout);
  expect(files).toEqual([{ path: "pod.yaml", status: "read" }]);
  expect(findings.find(({ rule }) => rule === "privileged")).toMatchObject({
    severity: "critical",
    file: "pod.yaml",
    line: 5,
    message: expect.stringContaining("an agent"),
    fix: expect.any(String),
    scenario: "privileged",
    difficulty: 1,
  });
  expect(Object.keys(workloads[0].layers)).toEqual(["isolation", "egress", "credentials", "state"]);
  expect(cli(["."], { cwd }).stdout).toMatch(
    /pod\.yaml:5: critical privileged \(Pod p\).*difficulty 1.*BLAST RADIUS.*the host/s,
  );
});

test("standard input may be rendered Helm or a command, and may not be empty", () => {
  const inputs = [`---\n# Source: a.yaml\n${PRIVILEGED.replace(/ ⟵.*/, "")}`, "docker run --privileged i", ""];
  expect(inputs.map((input) => cli(["-"], { input }).code)).toEqual([1, 1, 2]);
});

test("SARIF validates, with unreadable files, suppressions and odd names", () => {
  const cwd = project({
    "a b#%.yaml": PRIVILEGED,
    "compose.yaml": "[",
    "a.sh": "docker run --pid host -v $X:/x i # cofferdam-ignore host-namespace: why",
  });
  const sarif = JSON.parse(cli([".", "--sarif"], { cwd }).stdout);
  const validate = addFormats(new Ajv({ strict: false, unicodeRegExp: false })).compile(
    JSON.parse(readFileSync(SCHEMA, "utf8")),
  );
  expect(validate(sarif) || validate.errors).toBe(true);
  expect(validate({ ...sarif, version: "2" })).toBe(false);
  const [{ results, invocations, tool }] = sarif.runs;
  expect(invocations[0].executionSuccessful).toBe(false);
  expect(results.at(-1).suppressions).toEqual([{ kind: "inSource", justification: "why" }]);
  expect(results.map(({ ruleIndex }) => tool.driver.rules[ruleIndex].id)).toEqual(results.map(({ ruleId }) => ruleId));
});

test.each([[[]], [["--json"]], [["--sarif"]]])("no secret and no escape sequence is printed, with %j", (flags) => {
  const cwd = project({
    ".env": "API_TOKEN=hush1\n",
    "compose.yaml": text`
services:
  "a\e[2J":
    image: i
    environment: [A_TOKEN=§API_TOKEN, "URL=https://u:hush2@a.example.test", "B_PASSWORD=§{B_PASSWORD:-hush3}"]
    volumes: ["/srv/§{API_TOKEN}:/a", "/srv/ghp_hush4aaaaaaaaaaaaaaaaaaaaaa:/b"]
    cap_add: [§API_TOKEN]
`,
    "a.sh": 'TOKEN=hush5\ndocker run --name "$TOKEN" -v "/$TOKEN:/a" -e PASSWORD=hush6 i --api-key hush7',
    "b.sh": 'PASSPHRASE="one hush11"\ndocker run -e PASSPHRASE=$PASSPHRASE i',
    "broken.yaml": 'apiVersion: v1\nkind: Secret\npassword: "hush8\\q" hush8: *hush8',
    "devcontainer.json": '{ "containerEnv": { "TOKEN": hush9 } }',
    "cofferdam.yaml": 'egress: { allow: ["hush10 hush10 hush10"] }',
  });
  const { stdout, stderr, code } = cli([".", ...flags], { cwd });
  expect([code, stderr]).toEqual([2, ""]);
  expect(stdout).toContain("B_PASSWORD");
  expect(stdout).not.toMatch(/hush/i);
  expect(stdout).not.toContain("\x1b");
});

test("it runs nothing, writes nothing, and takes nothing from its own environment", () => {
  const cwd = project({
    "a.sh": 'docker run -v "$(: >ran):/a" i `: >ran`',
    "compose.yaml": 'services: { a: { image: i, volumes: ["$SOCK:/s", "$HOME/x:/x"], environment: [API_KEY] } }',
  });
  const env = { SOCK: "/var/run/docker.sock", API_KEY: "made-up", HOME: cwd, COFFERDAM_HOME: join(cwd, "state") };
  const { stdout } = cli([".", "--json"], { cwd, env });
  expect(stdout).toContain("unknown-value");
  expect(stdout).toBe(cli([".", "--json"], { cwd }).stdout);
  expect(readdirSync(cwd)).toEqual(["a.sh", "compose.yaml"]);
});

test("--live with nothing to ask is not clean", () => {
  expect(cli(["--live"])).toMatchObject({
    code: 2,
    stdout: expect.stringMatching(/docker is not on PATH.*kubectl is not on PATH/s),
  });
});
