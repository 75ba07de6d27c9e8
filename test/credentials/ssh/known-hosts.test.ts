import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { hostKeysFor, parseKnownHosts } from "../../../src/credentials/ssh/known-hosts.ts";
import { directoryWith, run } from "../../support/servers/program.ts";
import { makeKey, publicHalf } from "../../support/sshd.ts";

const key = publicHalf(await makeKey());
const knows = (text, port = 22) => hostKeysFor(parseKnownHosts(text), { host: "git.example.test", port }).length > 0;

test.each([
  "git.example.test",
  "GIT.Example.Test",
  "other.test,git.example.test",
  "*.example.test",
  "g?t.*",
  "*.example.test,!git.example.test",
  "!other.test",
  "example.test",
  "git.example.test.evil.test",
  "git-example.test",
  "[git.example.test]:2222",
  "#git.example.test",
  "  git.example.test\t",
])("%j is read as ssh-keygen reads it", async (names) => {
  const path = join(directoryWith({ known: `${names} ${key}\n` }), "known");
  const found = await run("ssh-keygen", ["-F", "git.example.test", "-f", path]).then(Boolean, () => false);
  expect(knows(`# comment\r\n\r\nnonsense\r\n${names} ${key}\r\n`)).toBe(found);
});

test("hashed names are found, with their port", async () => {
  const path = join(directoryWith({ known: `[git.example.test]:2222 ${key}\n` }), "known");
  await run("ssh-keygen", ["-H", "-f", path]);
  const hashed = readFileSync(path, "utf8");
  expect(hashed).not.toContain("example");
  expect([knows(hashed, 2222), knows(hashed, 22)]).toEqual([true, false]);
});

test("a revoked key and an authority's key are no host's", () => {
  expect(knows(`git.example.test ${key}\n@revoked * ${key}`)).toBe(false);
  expect(knows(`@cert-authority git.example.test ${key}`)).toBe(false);
});
