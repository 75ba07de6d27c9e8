/**
 * Every fenced block of the README and the manual is checked as far as its language allows, and then run. Where a block
 * or one of its commands is not run, its test's name says why. examples.ts says how each is run.
 */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { parse as parseSql } from "libpg-query";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { ROOT } from "../../scripts/lib/process.mjs";
import { checkPolicy } from "../../src/assessment/policy/check.ts";
import { kubernetesSettings } from "../../src/policy/kubernetes.ts";
import { loadPolicy } from "../../src/policy/load.ts";
import { loadConfig } from "../../src/server/config.ts";
import { directory, IS_ROOT } from "../conformance/harness.ts";
import { makeCertificates } from "../support/upstream.ts";
import { BLOCKS, blocksWith } from "./blocks.ts";
import { EXAMPLES } from "./examples.ts";
import { moduleOf, typeErrorsOf } from "./programs.ts";
import { callsIn, parseCommand, scriptOf } from "./shell.ts";
import { play } from "./stage.ts";

const entries = Object.entries(EXAMPLES).flatMap(([page, byText]) =>
  Object.entries(byText).map(([text, example]) => ({
    name: `${page}: ${text}`,
    blocks: blocksWith(page, text),
    example,
  })),
);
const examples = new Map(entries.map(({ blocks, example }) => [blocks[0], example]));
const { ca } = await makeCertificates(["example.test"]);
let typeErrors;
// A policy's registries are looked up in the user's settings.
vi.stubEnv("PIP_CONFIG_FILE", "/dev/null");

/** The files that the manual's policies name. */
const named = () => ({ "corp-ca.pem": ca, "rules.cedar": blocksWith("authorization", "permit (")[0].text });
const saved = (text) => join(directory({ ...named(), "block.yaml": text }), "block.yaml");

const CHECKS = {
  sh: async (text) => {
    for (const words of callsIn(text)) await parseCommand(words);
    for (const [, name] of text.matchAll(/^npm run (\S+)/gm)) expect(manifest.scripts).toHaveProperty(name);
    for (const [path] of text.matchAll(/(?<= )(?:deploy|examples|test)\/\S+/g))
      expect(existsSync(join(ROOT, path)), path).toBe(true);
  },
  ts: (_, block) => expect(typeErrors.get(block)).toEqual([]),
  js: moduleOf,
  json: (text) => JSON.parse(text),
  sql: (text) => parseSql(text),
  yaml: (text) => parse(text),
  policy: async (text) => expect((await checkPolicy(await loadPolicy({ file: saved(text) }))).warnings).toEqual([]),
  server: (text) => loadConfig(saved(text)),
  cluster: (text) => kubernetesSettings(saved(text)),
};

/** A policy's secrets are made up, and a sandbox starts under it. */
function startUnder(text) {
  const secrets = [...text.matchAll(/env:([A-Z_]+)/g)].map(([, name]) => `${name}=whsec_${btoa(name.padEnd(24))}`);
  return `${secrets.join(" ")} cofferdam run --policy block --profile trusted -- true`;
}

const SCRIPTS = {
  sh: scriptOf,
  ts: () => "node ~/block.mjs",
  js: () => "node ~/block.mjs",
  policy: startUnder,
};

function swapped(text, swap = {}) {
  for (const piece of Object.keys(swap)) expect(text).toContain(piece);
  return Object.entries(swap).reduce((all, [piece, other]) => all.replaceAll(piece, () => other), text);
}

/** Ids, times and ports differ from run to run. */
const steady = (text) =>
  stripVTControlCharacters(text)
    .replace(/(?<=this code: )\S+/g, "_")
    .replace(/\b[\da-f]{8,32}\b|\d\d:\d\d:[\d.]+|(?<=after |denied in )\S+|(?<=127\.0\.0\.1:)\d+/g, "_")
    .replace(/ +/g, " ")
    .split("\n")
    .map((line) => line.trim());

async function run(block, kind, example) {
  const { before = "", after = "", shows, prints, script } = example;
  const text = swapped(block.text, example.swap);
  const isProgram = kind === "ts" || kind === "js";
  const files = {
    ...named(),
    block: text,
    ...(isProgram && { "~/block.mjs": moduleOf(`${example.first ?? ""}\n${text}\n${example.last ?? ""}`) }),
  };
  const commands = script?.(text) ?? SCRIPTS[kind](text, example);
  const { exitCode, output } = await play([before, commands, after].join("\n"), {
    ...example,
    files: { ...files, ...example.files },
  });
  expect(exitCode, output).toBe(0);
  if (shows) expect(output).toMatch(shows);
  if (!prints) return;
  const promised = steady(text).filter((line) => line && !line.startsWith("$ "));
  expect(
    steady(output).filter((line) => promised.includes(line)),
    output,
  ).toEqual(promised);
}

beforeAll(async () => {
  typeErrors = await typeErrorsOf(BLOCKS.filter(({ language }) => language === "ts"));
}, 180_000);

test("each entry of examples.ts is for one block", () => {
  expect(entries.filter(({ blocks }) => blocks.length !== 1).map(({ name }) => name)).toEqual([]);
});

test("a flag or a command that does not exist is noticed", async () => {
  for (const text of ["id=$(cofferdam snapshot RUN --expire 7d)", "sudo cofferdam keys make", "cofferdam diff"])
    await expect(CHECKS.sh(text), text).rejects.toThrow();
});

describe.each(BLOCKS.map((block) => [block.place, block]))("%s", (_, block) => {
  // YAML with no entry is a policy. Any other block needs one.
  const example = examples.get(block) ?? (block.language === "yaml" ? { kind: "policy" } : undefined);
  if (!example) return test("has an entry", () => expect.unreachable("say in test/docs/examples.ts how to run it"));
  const { kind = block.language, notRun, leave = {} } = example;
  const check = async () => {
    await CHECKS[kind]?.(block.text, block);
    await example.check?.(block.text);
  };
  if (CHECKS[kind] || example.check) test(notRun ? `is checked, and not run: ${notRun}` : "is checked", check);
  else if (notRun) test(`is not run: ${notRun}`, () => expect(block.language, "code needs a check").toBe(""));
  if (notRun) return;

  const gaps = Object.entries(leave).map(([command, reason]) => `, but for "${command}": ${reason}`);
  test(`runs${gaps.join("")}`, { timeout: 180_000 }, async ({ skip }) => {
    if (!IS_ROOT) skip("a network of its own, in which gVisor works, needs root");
    await run(block, kind, example);
  });
});
