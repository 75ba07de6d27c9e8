import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { radiusOfPolicy, radiusOfRun } from "../../../src/assessment/radius/index.ts";
import { cli, directory, sandbox } from "../../conformance/harness.ts";
import { writeLog } from "../../evidence/support.ts";

const score = (policy, options?) => radiusOfPolicy(policy, options).score;
const reachOf = (radius, id) => radius.cases.find((one) => one.id === id).reach;
const HOST = "api.example.test";
const key = (more = {}) => ({ KEY: { from: "env:NEVER_SET", hosts: [HOST], ...more } });

const hosts = ["a.one.test", "b.one.test", "c.b.one.test", "*.b.one.test", "*.one.test", "two.test"];
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined });
const someOf = (...values) => maybe(fc.subarray(values, { minLength: 1 }));
const rule = fc.record({
  host: fc.constantFrom(...hosts),
  port: fc.constantFrom(undefined, 443, 8443),
  methods: someOf("GET", "HEAD", "POST", "DELETE", "WEBSOCKET"),
  paths: someOf("/a", "/a/**", "/b/*"),
});
const rules = (maxLength) => fc.array(rule, { maxLength });
const policies = fc.record({
  profile: fc.constant("trusted"),
  isolation: fc.constantFrom("microvm", "gvisor", "container"),
  egress: fc.record({ allow: rules(6), ask: rules(2), deny: rules(2), budget: fc.record({ sent: maybe(fc.nat()) }) }),
  credentials: fc.dictionary(
    fc.constantFrom("A", "B"),
    fc.record({ from: fc.constantFrom("env:X", "identity"), hosts: fc.array(rule, { minLength: 1, maxLength: 2 }) }),
  ),
});

const egress = (policy, change) => ({ ...policy, egress: { ...policy.egress, ...change } });
const widened = (list, change) => list.map((one, index) => (index === 0 ? { ...one, ...change } : one));
/** Each grants all that the policy did, and perhaps more. */
const MORE = [
  (policy, extra) => egress(policy, { allow: [...policy.egress.allow, extra] }),
  (policy) => egress(policy, { allow: [...policy.egress.allow, { registry: "npm" }, "tcp://db.one.test:5432"] }),
  (policy) => egress(policy, { allow: widened(policy.egress.allow, { methods: undefined }) }),
  (policy) => egress(policy, { allow: widened(policy.egress.allow, { paths: undefined }) }),
  (policy) => egress(policy, { deny: policy.egress.deny.slice(1) }),
  (policy) => egress(policy, { allow: [...policy.egress.allow, ...policy.egress.ask], ask: [] }),
  (policy) => egress(policy, { budget: {} }),
  (policy) => {
    const others = policy.egress.allow.filter(({ host }) => !host.endsWith(".one.test"));
    return egress(policy, { allow: [...others, "*.one.test", "*.one.test:8443"] });
  },
  (policy, extra) => ({ ...policy, credentials: { ...policy.credentials, C: { from: "env:Y", hosts: [extra] } } }),
  (policy) => ({ ...policy, isolation: policy.isolation === "microvm" ? "gvisor" : "container" }),
  (policy) => ({ ...policy, home: "h", mounts: ["/data"], publish: [80], workspace: { reveal: [".env"] } }),
  (policy) => ({ ...policy, authorization: { allow: [{ sql: "drop" }, { tool: "*" }], protectedBranches: [] } }),
];

test("granting more never lowers the radius", () => {
  let rises = 0;
  fc.assert(
    fc.property(
      policies,
      rule,
      fc.constantFrom(...MORE),
      fc.constantFrom("root", "user"),
      (policy, extra, more, startedBy) => {
        let scores;
        try {
          scores = [policy, more(policy, extra)].map((one) => score(one, { startedBy }));
        } catch (error) {
          // A tunnel that would undo a request rule is no valid policy.
          fc.pre(!error.message.includes("get around"));
          throw error;
        }
        if (scores[1] > scores[0]) rises++;
        return scores[1] >= scores[0];
      },
    ),
    { seed: 7, numRuns: 150 },
  );
  expect(rises).toBeGreaterThan(50);
});

test("a wildcard outweighs any number of hosts below it", () => {
  const allow = Array.from({ length: 300 }, (_, index) => `h${index}.one.test`);
  expect(score({ egress: { allow } })).toBeLessThanOrEqual(score({ egress: { allow: ["*.one.test"] } }));
});

test("asking, gating, narrowing and minting each count for less", () => {
  const open = { egress: { allow: [HOST] }, credentials: key() };
  const mint = { type: "oauth", issuer: "https://login.example.test", clientId: "c" };
  const smaller = [
    { ...open, egress: { ask: [HOST] } },
    { ...open, egress: { allow: [HOST], ask: [`DELETE ${HOST}`] } },
    { ...open, egress: { allow: [`GET ${HOST}`] } },
    { ...open, credentials: key({ mint }) },
  ];
  for (const policy of smaller) expect(score(policy)).toBeLessThan(score(open));
  expect(score({ egress: { ask: [HOST] } })).toBeGreaterThan(score({}));
  expect(score({ egress: { allow: [HOST], deny: ["*.example.test"] } })).toBe(score({}));
  expect(reachOf(radiusOfPolicy({ credentials: key() }), "injected").map(({ name }) => name)).not.toContain("KEY");
  const database = "tcp://db.example.test:5432";
  const gated = { egress: { allow: [database] }, credentials: key({ hosts: [database], postgres: {} }) };
  expect(score({ ...gated, authorization: { allow: [{ sql: "drop" }] } })).toBeGreaterThan(score(gated));
});

test("a fall reaches the host at once from a container, and reaches less where root started the run", () => {
  const policy = { egress: { allow: [{ registry: "npm" }] }, credentials: key() };
  const sure = (radius, id) => reachOf(radius, id).flatMap(({ name, only }) => (only ? [] : name));
  const container = radiusOfPolicy({ ...policy, profile: "trusted" });
  expect([sure(container, "inner").includes("KEY"), reachOf(container, "outer")]).toEqual([true, []]);
  const [user, root] = ["user", "root"].map((startedBy) => radiusOfPolicy(policy, { startedBy }));
  expect(sure(user, "inner")).not.toContain("KEY");
  expect(sure(user, "outer")).toEqual(expect.arrayContaining(["KEY", "every other tenant"]));
  expect(sure(root, "outer").join()).not.toMatch(/KEY|every other tenant/);
  expect(user.flags.map(({ id }) => id)).toEqual(["unvetted-packages"]);
  expect(radiusOfPolicy({ ...policy, isolation: "microvm" }).flags).toEqual([]);
  expect(radiusOfPolicy({ egress: { allow: [{ registry: "npm", allow: ["lodash"] }] } }).flags).toEqual([]);
});

test("the change that it names gives the score that it says", () => {
  const policy = { egress: { allow: [HOST, "*.wide.test"] }, credentials: key() };
  const [best] = radiusOfPolicy(policy).shrink;
  expect(best).toEqual({
    change: expect.stringContaining("*.wide.test"),
    score: score({ ...policy, egress: { allow: [HOST] } }),
  });
  expect(radiusOfPolicy({ profile: "trusted" }).shrink[0].score).toBe(score({ isolation: "microvm" }));
});

test("the command runs no source, needs no program, shows no value, and fails CI when the radius grows", async () => {
  const cwd = directory();
  const marker = join(cwd, "ran");
  const policy = (allow) => ({
    preset: "codex",
    egress: { allow },
    env: { API_TOKEN: "made-up-value" },
    mounts: [{ path: "/data/\x1b[2J" }],
    credentials: key({ from: { command: ["/usr/bin/touch", marker] } }),
  });
  writeFileSync(join(cwd, "before.json"), JSON.stringify(policy([`GET ${HOST}`])));
  writeFileSync(join(cwd, "cofferdam.json"), JSON.stringify(policy([HOST])));
  const radius = (...flags) => cli(["radius", ...flags], { cwd, env: { PATH: "/nonexistent", OPENAI_API_KEY: "" } });
  const saved = (await radius("--json")).stdout;
  writeFileSync(join(cwd, "saved.json"), `\ufeff${saved}`);
  const now = JSON.parse(saved).score;
  const results = await Promise.all([
    radius("--against", "before.json"),
    radius("--against", "saved.json", "--max", `${now}`),
    radius("--policy", "before.json", "--against", "saved.json"),
    radius("--max", `${now - 1}`),
    radius("--max", "many"),
    radius("--against", "missing.yaml"),
  ]);
  expect(results.map(({ exitCode }) => exitCode)).toEqual([1, 0, 0, 1, 125, 125]);
  expect(results[0].stdout).toMatch(/\+ injected +hosts +api\.example\.test/);
  expect(saved + results[0].stdout).not.toMatch(/made-up-value|[^\P{Cc}\n]/u);
  expect(existsSync(marker)).toBe(false);
});

test("a run's radius has the rules added since its start, and outlasts the run", async () => {
  const box = await sandbox("container");
  const neighbour = await sandbox("container", { tenant: "acme" });
  const { startedBy, score: before } = radiusOfRun(box.id);
  expect(startedBy).toBe(process.getuid() === 0 ? "root" : "user");
  expect(before).toBe(score({ profile: "trusted" }, { startedBy }));
  await box.allow(HOST);
  const live = radiusOfRun(box.id);
  expect(live.score).toBe(score({ profile: "trusted", egress: { allow: [HOST] } }, { startedBy }));
  expect(reachOf(live, "inner").map(({ name }) => name)).toContain("every other tenant (1 live now: acme)");
  await Promise.all([box.close(), neighbour.close()]);
  expect(radiusOfRun(box.id).score).toBe(live.score);
});

test("a run with no sandbox, or whose log does not say, is given no number", () => {
  const radius = (start) => () => radiusOfRun(writeLog(() => {}, { start }));
  expect(radius({ isolation: "none" })).toThrow("no sandbox");
  expect(radius({ isolation: "gvisor" })).toThrow("--policy FILE");
});
