import { spawnSync } from "node:child_process";
import { chmodSync, existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { rangeOptions } from "../../scripts/lib/system.mjs";
import { summary, tally } from "../../scripts/lib/tally.mjs";
import { inScratchDirectory, write } from "../policy/scratch.ts";

inScratchDirectory();

test("a new range of ids lies clear of everyone else's", () => {
  const user = { username: "ci", uid: 1001 };
  expect(rangeOptions("--add", "", user)).toEqual(["--add", "100000-165535"]);
  expect(rangeOptions("--add", "other:100000:65536\nci:165536:10\n", user)).toEqual(["--add", "165546-231081"]);
  expect(rangeOptions("--add", "1001:100000:65536\n", user)).toEqual([]);
});

test("a crash counts as a failure, though no test failed", () => {
  const report = (status) => ({ testResults: [{ status, assertionResults: [{ status: "passed" }] }] });
  expect(summary([tally(report("passed"), true)])).toBe("1 passed, 0 failed");
  const crashes = [tally(report("failed"), true), tally(report("passed"), false), tally(undefined, true)];
  expect(summary(crashes)).toBe("2 passed, 3 failed");
});

test.each([
  ["y", true],
  ["", false],
])("on a terminal, set-up names a missing package and takes the answer %j", (input, installs) => {
  for (const name of ["apt-get", "sudo"]) {
    chmodSync(write(`bin/${name}`, `#!/bin/sh\necho "$@" >> '${process.cwd()}/calls'\n`), 0o755);
  }
  const system = new URL("../../scripts/lib/system.mjs", import.meta.url);
  write("ask.mjs", `await (await import("${system}")).prepareSystem({ "made-up": () => false });`);
  const env = { PATH: `${process.cwd()}/bin:/usr/bin:/bin` };
  const command = ["-qec", `'${process.execPath}' ask.mjs`, "/dev/null"];
  const { stdout } = spawnSync("script", command, { input: `${input}\n`, env, encoding: "utf8" });
  expect(stdout).toMatch(/install these system packages: made-up[\s\S]*Go ahead/);
  expect(existsSync("calls") && /install .*made-up/.test(readFileSync("calls", "utf8"))).toBe(installs);
});
