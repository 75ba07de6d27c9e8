import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { expect, test } from "vitest";
import { CLI } from "../../scripts/lib/process.mjs";
import { loadPolicy } from "../../src/policy/index.ts";
import { inScratchDirectory, write } from "../policy/scratch.ts";

inScratchDirectory();
const init = (...args) => spawnSync(process.execPath, [CLI, "init", ...args], { encoding: "utf8" });

test.each([
  [[], "generated"],
  [["--author", "me"], "trusted"],
  [["--author", "me", "--unvetted"], "multi-tenant"],
  [["--author", "others"], "multi-tenant"],
  [["--job", "evaluation", "--author", "me"], "research"],
])("init %j picks %s, says why, and writes a policy that is ready to use", async (flags, profile) => {
  const { reason, ...report } = JSON.parse(init(...flags, "--json").stdout);
  expect(report.profile).toBe(profile);
  expect(readFileSync("cofferdam.yaml", "utf8")).toContain(`# ${reason}\nprofile: ${profile}\n`);
  expect(await loadPolicy()).toMatchObject({ profile, egress: { allow: [] } });
});

test("init says what a profile for unvetted code needs of the machine", () => {
  expect(init("--unvetted").stdout).toMatch(/needs a microVM on KVM.*cofferdam doctor\nNext: cofferdam run/);
  expect(init("--force").stdout).not.toContain("KVM");
});

test("init allows the project's registries and the given rules", async () => {
  write("package.json", "{}");
  expect(init("--allow", "*.example.test", "--allow", "registry:npm").status).toBe(0);
  expect((await loadPolicy()).egress.allow).toEqual([{ registry: "npm" }, { host: "*.example.test" }]);
});

test("the examples in its comments are valid", async () => {
  init();
  const text = readFileSync("cofferdam.yaml", "utf8").replace(/^( +)# /gm, "$1");
  const policy = await loadPolicy({ file: write("all.yaml", text) });
  expect(policy).toMatchObject({ credentials: { API_KEY: {} }, limits: { cpus: 2 } });
});

test("on a terminal it asks, and asks again after an answer that it does not know", async () => {
  const command = `'${process.execPath}' '${CLI}' init`;
  const { stdout } = spawnSync("script", ["-qec", command, "/dev/null"], { input: "\nwhat\n2\nn\n", encoding: "utf8" });
  expect(stdout).toMatch(/What does the agent do[\s\S]*Who wrote[\s\S]*Answer with one of[\s\S]*nobody has vetted/);
  expect((await loadPolicy()).profile).toBe("trusted");
});

test.each([
  [["--job", "cod"], /Did you mean "code"/],
  [["--allow", "https://a.test/"], /is a URL/],
  [["--job", "evaluation", "--allow", "a.test"], /--allow: .*allows no egress/],
])("init %j writes nothing", (flags, message) => {
  expect(init(...flags)).toMatchObject({ status: 125, stderr: expect.stringMatching(message) });
  expect(existsSync("cofferdam.yaml")).toBe(false);
});

test("it replaces a policy only when forced, and never writes through a link", () => {
  symlinkSync(write("../elsewhere", "mine"), "cofferdam.yaml");
  expect(init()).toMatchObject({ status: 125, stderr: expect.stringContaining("--force") });
  expect(init("--force").status).toBe(0);
  expect(readFileSync("../elsewhere", "utf8")).toBe("mine");
});
