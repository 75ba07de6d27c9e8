import { mkdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { Ajv } from "ajv";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { CofferdamError } from "../../src/errors.ts";
import { parseRule } from "../../src/policy/egress/index.ts";
import { checkLiveRule, loadPolicy, resolvePolicy } from "../../src/policy/index.ts";
import { policyJsonSchema } from "../../src/policy/json-schema.ts";
import { PRESET_NAMES } from "../../src/policy/presets.ts";
import { inScratchDirectory, write } from "./scratch.ts";

inScratchDirectory();

const SAMPLE = `version: 1
profile: generated
agent: fixer
egress:
  allow:
    - registry: npm
    - api.example.test:8443
    - tcp://git.example.test:22
    - { host: hub.example.test, methods: [GET], paths: ["/repos/**"] }
  pin: { api.example.test: 127.0.0.1 }
  upstreamCa: [corp-ca.pem]
credentials:
  API_KEY: { from: "env:API_KEY", hosts: ["api.example.test:8443"] }
limits: { memory: 2GiB, cpus: 2, pids: 512, disk: 4GiB, timeout: 1h }
`;
const seeded = { seed: 1, numRuns: 300 };
const load = (text, flags = {}) => loadPolicy({ file: write("p.yaml", text), flags });
const repositoryFile = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

describe("a policy", () => {
  test("by default runs on gVisor and grants nothing", async () => {
    const policy = await loadPolicy();
    expect(policy).toMatchObject({ profile: "generated", isolation: "gvisor", mounts: [], publish: [] });
    expect([policy.egress.allow, policy.credentials, policy.env]).toEqual([[], {}, {}]);
    expect(policy.limits).toMatchObject({ pids: 4096, disk: 10 * 1024 ** 3, timeout: undefined });
    expect(resolvePolicy()).toEqual(policy);
  });

  test("has its paths relative to its file, and its workspace where the run starts", async () => {
    const policy = await loadPolicy({ file: write("agents/p.yaml", `${SAMPLE}mounts: [data:/data, ~/models]`) });
    expect(policy.workspace.path).toBe(process.cwd());
    expect(policy.egress.upstreamCa).toEqual([resolve("agents/corp-ca.pem")]);
    expect(policy.mounts).toMatchObject([
      { path: resolve("agents/data"), target: "/data" },
      { path: `${homedir()}/models`, target: `${homedir()}/models` },
    ]);
    expect(policy.limits).toEqual({ memory: 2 ** 31, cpus: 2, pids: 512, disk: 2 ** 32, timeout: 3_600_000 });
  });

  test.each([
    ["with a BOM and CRLF", `\uFEFF${SAMPLE.replaceAll("\n", "\r\n")}`],
    ["with lone CRs", `# note\r${SAMPLE.replaceAll("\n", "\r")}`],
    ["with markers, comments and blank lines", `# note\n---\n${SAMPLE.replaceAll("\n", "  # why\n\n")}...\n`],
    ["as JSON indented with tabs", JSON.stringify(parse(SAMPLE), null, "\t")],
    ["with a host in capitals", SAMPLE.replace("- api.example", "- API.Example")],
    ["with sections whose entries are commented out", `${SAMPLE}env:\n  # A: b\nmounts:\n`],
    [
      "with rules that are commented out",
      `${SAMPLE}authorization:\n  deny:\n    # - tool: A\napprovals:\nmcp:\nlog:\n`,
    ],
  ])("means the same %s", async (_, text) => {
    expect(await load(text)).toEqual(await load(SAMPLE));
  });

  test("keeps the spelling of what looks like a number", async () => {
    const policy = await load("task: 007\nenv: { VERSION: 1.10, DEBUG: true }");
    expect(policy).toMatchObject({ task: "007", env: { VERSION: "1.10", DEBUG: "true" } });
  });

  test("gives way to a flag's value, and adds a flag's list", async () => {
    vi.stubEnv("FROM_HOST", "there");
    const flags = { agent: "other", memory: "512MiB", allow: ["more.example.test"], env: ["A=b=c", "FROM_HOST"] };
    const policy = await load(SAMPLE, flags);
    expect(policy).toMatchObject({ agent: "other", limits: { memory: 2 ** 29, pids: 512 } });
    expect(policy.env).toEqual({ A: "b=c", FROM_HOST: "there" });
    expect(policy.egress.allow).toHaveLength(5);
  });

  test("is checked again unless it is the very object that was resolved", () => {
    const policy = resolvePolicy();
    expect(resolvePolicy(policy)).toBe(policy);
    expect(() => resolvePolicy({ ...policy, isolation: "container" })).toThrow(CofferdamError);
  });
});

describe("a bad policy names its place and the fix", () => {
  const laughs = Array.from({ length: 12 }, (_, n) => `k${n + 1}: &a${n + 1} [${Array(8).fill(`*a${n}`)}]`).join("\n");
  test.each([
    ["", /^p.yaml:1: the policy is empty\n.*cofferdam init/],
    ["# only a comment\n", /the policy is empty/],
    ["version: 1\negres:\n  allow: []", /^p.yaml:2: egres: unknown key\n {2}Did you mean "egress"\?$/],
    ["limits:\n  pids: 9\n  Memory: 1GiB", /^p.yaml:3: limits.Memory: unknown key\n.*"memory"/],
    [
      "egress:\n  allow:\n    - a.test\n    - { host: b.test, method: [GET] }",
      /^p.yaml:4: .*\[1\].method.*\n.*"methods"/,
    ],
    ["egress:\n  allow:\n    - *.example.test", /^p.yaml:3: .*\n.*in quotes/],
    ["egress:\n  allow: a.test", /^p.yaml:2: egress.allow: expected a list/],
    ["egress:\n\tallow: []", /^p.yaml:2: .*tab/],
    ["egress: {}\nagent: a\negress: {}", /^p.yaml:3: "egress" is given twice/],
    ["agent: a\n---\nagent: b", /^p.yaml:2: a policy is one YAML document/],
    ["agent:\u00a0a\nversion: 1", /^p.yaml:1: .*\n.*no-break spaces/],
    ['limits: { pids: "512" }', /^p.yaml:1: .*\n.*without quotes/],
    ["version: 2", /^p.yaml:1: version: this release reads version 1/],
    ["profile: genrated", /^p.yaml:1: profile: .*\n.*"generated"/],
    ["profile:", /^p.yaml:1: profile: /],
    ["agent: ../other", /^p.yaml:1: agent: is no valid name/],
    ["limits:\n  memory: 512", /^p.yaml:2: limits.memory: .*\n.*bare number is bytes/],
    ["limits:\n  timeout: 30", /^p.yaml:2: limits.timeout: .*\n.*30s/],
    ["limits:\n  timeout: 99d", /^p.yaml:2: limits.timeout: must be from/],
    ["mounts: [data:/data:rw]", /mounts are read-only/],
    ["mounts:\n  - a:/data\n  - b:/data", /^p.yaml:3: mounts\[1\]: \/data is taken twice/],
    ["workspace: { reveal: [../.env] }", /lies outside/],
    ["publish: [70000]", /ports run from 1 to 65535/],
    ["- a.test", /^p.yaml:1: expected keys with values/],
    ["__proto__: { profile: trusted }", /^p.yaml:1: __proto__: unknown key/],
    ["agent: a\nisolation: container", /^p.yaml:2: isolation: container is weaker[\s\S]*--profile trusted$/],
    ["profile: multi-tenant", /^p.yaml:1: profile: .*image/],
    ["profile: research\nimage: x\negress:\n  allow:\n    - a.test", /^p.yaml:5: .*allows no egress/],
    [`k0: &a0 x\n${laughs}`, /alias/],
    [`env: ${"[".repeat(20_000)}`, /^p.yaml:1: /],
    ["#".repeat(300_000), /larger than 256KiB/],
    [Buffer.from("\uFEFFversion: 1", "utf16le"), /not UTF-8 text\n.*Save it as UTF-8/],
  ])("case %#", async (text, message) => {
    await expect(load(text)).rejects.toThrow(message);
  });

  test("a file that is not there, with its likely name", async () => {
    write("agent.yaml", SAMPLE);
    await expect(loadPolicy({ file: "agnet.yaml" })).rejects.toThrow(/agnet.yaml does not exist\n.*mean agent.yaml/);
    await expect(loadPolicy({ file: "agent.yaml/x" })).rejects.toThrow(/cannot read the policy/);
    mkdirSync("directory");
    await expect(loadPolicy({ file: "directory" })).rejects.toThrow(/not a file/);
  });

  test.each([
    [{ memory: "lots" }, /^--memory lots: expected a size/],
    [{ pids: "1.5" }, /^--pids 1.5: expected a whole number/],
    [{ cpus: "0" }, /^--cpus 0: must be at least/],
    [{ env: ["NOT_SET_HERE"] }, /^--env NOT_SET_HERE: is not set on the host/],
    [{ allow: ["localhost:3000"] }, /^--allow: .*own loopback[\s\S]*pin/],
    [{ isolation: "container" }, /^--isolation container: container is weaker/],
  ])("the flag %j", async (flags, message) => {
    await expect(load(SAMPLE, flags)).rejects.toThrow(message);
  });

  test("without repeating a secret that was pasted into it", async () => {
    const error = await load("credentials:\n  KEY: { from: sk-made-up-123, hosts: [a.test] }").catch((error) => error);
    expect(error.message).toMatch(/^p.yaml:2: credentials.KEY.from: expected env:NAME/);
    expect(error.message).not.toContain("sk-made-up");
  });

  test("when a variable would carry a credential's value inside", async () => {
    vi.stubEnv("API_KEY", "made-up-secret");
    await expect(load(SAMPLE, { env: ["API_KEY"] })).rejects.toThrow(/^--env API_KEY: is also bound/);
    await expect(load(SAMPLE, { env: ["COPY=made-up-secret"] })).rejects.toThrow(/^--env COPY: is also bound/);
    await expect(load(SAMPLE, { env: ["COPY=other"] })).resolves.toBeDefined();
  });

  /** Loads, or fails in our own words with nothing in them that acts on a terminal. */
  async function loadsOrExplains(text) {
    const error = await load(text).catch((error) => error);
    if (!(error instanceof Error)) return;
    expect(error).toBeInstanceOf(CofferdamError);
    expect(error.message).toMatch(/^p\.yaml:\d+: (?:\n|\P{Cc})*$/u);
  }

  test("whatever is typed into it", () => {
    const typed = fc.string({ unit: fc.constantFrom(..."\n\t\r\u001b\0 :-[]{}&*!|>'\"#%,?a1é"), maxLength: 6 });
    const edit = (at, cut, text) => loadsOrExplains(SAMPLE.slice(0, at) + text + SAMPLE.slice(at + cut));
    return fc.assert(fc.asyncProperty(fc.nat(SAMPLE.length), fc.nat(8), typed, edit), seeded);
  });

  test("whatever value a key holds", () => {
    const keys = fc.constantFrom(...Object.keys(JSON.parse(policyJsonSchema()).properties));
    const holds = (key, value) => loadsOrExplains(stringify({ [key]: value }));
    return fc.assert(fc.asyncProperty(keys, fc.jsonValue({ maxDepth: 2 }), holds), seeded);
  });
});

describe("a profile", () => {
  test("runs on its floor, or on a stronger tier when asked", () => {
    expect(resolvePolicy({ profile: "trusted" }).isolation).toBe("container");
    expect(resolvePolicy({ profile: "trusted", isolation: "gvisor" }).isolation).toBe("gvisor");
    expect(resolvePolicy({ profile: "multi-tenant", image: "x" }).isolation).toBe("microvm");
    expect(() => resolvePolicy({ profile: "research", image: "x", isolation: "gvisor" })).toThrow(/weaker/);
  });

  test("also bounds what is allowed on a live run", () => {
    const rule = parseRule("a.test");
    expect(() => checkLiveRule(resolvePolicy(), rule)).not.toThrow();
    expect(() => checkLiveRule(resolvePolicy({ profile: "research", image: "x" }), rule)).toThrow(/no egress/);
  });
});

describe("a preset", () => {
  test.each(PRESET_NAMES)("%s allows each place that its credential is bound to", (preset) => {
    for (const key of ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]) vi.stubEnv(key, "made-up");
    const { egress, credentials, agent, home } = resolvePolicy({ preset });
    const [credential] = Object.values(credentials);
    expect(egress.allow).toEqual(expect.arrayContaining(credential.hosts));
    expect([agent, home]).toEqual([preset.split(":")[0], preset.replace(":", "-")]);
  });

  test("says which key it lacks, unless the policy gives its own source", () => {
    vi.stubEnv("GEMINI_API_KEY", "");
    expect(() => resolvePolicy({ preset: "gemini" })).toThrow(/GEMINI_API_KEY is not set\n.*gemini:login/);
    const credentials = { GEMINI_API_KEY: { from: "file:key", hosts: ["a.test"] } };
    expect(resolvePolicy({ preset: "gemini", credentials }).credentials.GEMINI_API_KEY.from).toMatch(/^file:\//);
  });
});

describe("policy.schema.json", () => {
  test('is current; "npm run schema" makes it so', () => {
    expect(repositoryFile("policy.schema.json")).toBe(policyJsonSchema());
  });

  test("lets another validator tell good from bad, and holds for the manual's examples", async () => {
    const valid = new Ajv({ strict: false, validateFormats: false }).compile(JSON.parse(policyJsonSchema()));
    const examples = [...repositoryFile("docs/policy.md").matchAll(/```yaml\n([^`]*)```/g)].map(([, text]) => text);
    expect(examples).not.toEqual([]);
    for (const text of [SAMPLE, ...examples]) {
      expect(valid(parse(text)), text).toBe(true);
      await load(text);
    }
    for (const text of ["egres: {}", "profile: x", "limits: { memory: lots }", "egress: { allow: [{ hots: a }] }"]) {
      expect(valid(parse(text)), text).toBe(false);
    }
  });
});
