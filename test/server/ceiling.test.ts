import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createDecider } from "../../src/authorization/decider.ts";
import { decideRequest, decideTunnel } from "../../src/policy/egress/decide.ts";
import { resolvePolicy } from "../../src/policy/load.ts";
import { PROFILES } from "../../src/policy/profiles.ts";
import { policySchema } from "../../src/policy/schema.ts";
import { narrow } from "../../src/server/ceiling/index.ts";
import { toCeiling } from "../../src/server/tenants.ts";

const RUNS = { seed: 8, numRuns: 400 };
const ceilingOf = (input, images = []) => toCeiling("acme", input, images, "/", (path) => path.join("."));
const grant = (input, ask, images?) => resolvePolicy(narrow(ceilingOf(input, images), ask).policy);

/** Undefined for a refusal. Any other error fails the test. */
function attempt(action) {
  try {
    return action();
  } catch (error) {
    if (error.status === 403 || error.status === 400 || error.code === "policy") return undefined;
    throw error;
  }
}

describe("egress", () => {
  const one = (...values) => fc.constantFrom(...values);
  const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
  const few = (arbitrary) => fc.uniqueArray(arbitrary, { minLength: 1, maxLength: 2 });
  const host = one("a.test", "x.a.test", "*.a.test", "*.x.a.test");
  const paths = ["/**", "/p", "/p/", "/p/**", "/p/*", "/p/q", "/p/q/**", "/*/q", "/*/**", "/p*", "/**/q", "/p%2Fq"];
  const rule = fc.oneof(
    {
      weight: 4,
      arbitrary: fc.record({
        host,
        port: maybe(one(443, 22)),
        methods: maybe(few(one("GET", "POST"))),
        paths: maybe(few(one(...paths))),
      }),
    },
    { weight: 1, arbitrary: fc.tuple(host, one(443, 22)).map(([name, port]) => `tcp://${name}:${port}`) },
  );
  const rules = (most) => fc.array(rule, { maxLength: most });
  const places = ["a.test", "x.a.test", "y.a.test", "y.x.a.test"].flatMap((name) =>
    [443, 80, 22].map((port) => ({ host: name, port })),
  );
  const requests = places.flatMap((place) =>
    ["/", "/p", "/p/", "/p/q", "/p/q/r", "/p/z", "/pz", "/z/q", "/p%2Fq"].flatMap((path) =>
      [["GET"], ["POST"], ["GET", "POST"]].map(([method, override]) => ({
        ...{ ...place, method, path, search: "" },
        headers: override ? { "x-http-method-override": override } : {},
      })),
    ),
  );
  const rank = ({ effect }) => ["deny", "ask", "allow"].indexOf(effect);
  const widens = (inner, outer) =>
    places.find((place) => rank(decideTunnel(inner, place)) > rank(decideTunnel(outer, place))) ??
    requests.find((request) => rank(decideRequest(inner, request)) > rank(decideRequest(outer, request)));

  test("whatever is granted, the gateway decides nothing more leniently than under the ceiling", () => {
    const seen = { granted: 0, caught: 0 };
    const egress = fc.record({ allow: fc.array(rule, { minLength: 1, maxLength: 3 }), ask: rules(1), deny: rules(1) });
    // One field away from a rule of the ceiling's is where a mistake would be.
    const property = fc.property(egress, rule, one("host", "port", "methods", "paths"), (most, other, key) => {
      const [near] = [...most.ask, ...most.allow];
      const isMixed = typeof near === "object" && typeof other === "object";
      const ask = { allow: [isMixed ? { ...near, [key]: other[key] } : typeof other === "object" ? near : other] };
      const outer = attempt(() => resolvePolicy({ egress: most }).egress);
      if (!outer) return;
      const inner = attempt(() => grant({ egress: most }, { egress: ask }).egress);
      if (inner) {
        seen.granted++;
        expect(widens(inner, outer)).toBeUndefined();
      } else if (seen.caught < 20) {
        // The control: taken as they come, refused rules do widen.
        const raw = attempt(() => resolvePolicy({ egress: ask }).egress);
        if (raw && widens(raw, outer)) seen.caught++;
      }
    });
    fc.assert(property, RUNS);
    expect(seen.granted).toBeGreaterThan(100);
    expect(seen.caught).toBe(20);
  });

  test.each([
    ["*.a.test", "x.a.test", true],
    ["*.a.test", "*.x.a.test", true],
    ["*.a.test", "a.test", false],
    ["x.a.test", "*.a.test", false],
    ["a.test", "GET a.test:443/p/**", true],
    ["a.test:443", "a.test", false],
    ["GET a.test/p/**", "GET a.test/p/q/*", true],
    ["GET a.test/p/**", "a.test/p/q", false],
    ["a.test", "tcp://a.test:443", false],
  ])("under %s, %s is granted: %s", (most, rule, isGranted) => {
    expect(Boolean(attempt(() => grant({ egress: { allow: [most] } }, { egress: { allow: [rule] } })))).toBe(isGranted);
  });

  test("a tunnel is not opened by leaving out the request rule that shuts it", () => {
    const egress = { allow: ["tcp://*.a.test:443", "GET x.a.test/p"] };
    expect(() => grant({ egress }, { egress: { allow: ["tcp://*.a.test:443"] } })).toThrow(/not within the ceiling/);
  });

  test("a registry keeps the ceiling's address and lists", () => {
    const npm = { registry: "npm", url: "https://mirror.example.test/", allow: ["a", "b"], deny: ["c"] };
    const ask = (rule) => grant({ egress: { allow: [npm] } }, { egress: { allow: [rule] } }).egress.allow;
    expect(ask("registry:npm")).toEqual([npm]);
    expect(ask({ registry: "npm", allow: ["a"], deny: ["d"] })).toEqual([{ ...npm, allow: ["a"], deny: ["c", "d"] }]);
    expect(() => ask({ registry: "npm", allow: ["*"] })).toThrow(/not within/);
    expect(() => ask("registry:pypi")).toThrow(/not within/);
  });
});

const STRICT = {
  image: "debian:12",
  egress: {
    allow: ["a.test"],
    ask: ["b.test"],
    deny: ["c.test"],
    pin: { "a.test": "127.0.0.1" },
    budget: { requests: 9 },
  },
  credentials: { TOKEN: { from: "file:/made/up", hosts: ["a.test"] } },
  authorization: { allow: [{ tool: "read" }], deny: [{ tool: "shell" }] },
  tripwires: { rules: [{ when: { type: "dns" }, action: "kill" }] },
  mounts: ["/srv/data"],
  limits: { memory: "1GiB", cpus: 2, timeout: "1h" },
};

test("a client that asks for nothing gets no egress and no credential, and all of the ceiling's checks", () => {
  const [most, least] = [resolvePolicy(STRICT), grant(STRICT, {})];
  expect(least).toMatchObject({ tenant: "acme", egress: { ...most.egress, allow: [] }, limits: { cpus: 2 } });
  expect(least.credentials).toEqual({});
  expect([least.authorization, least.tripwires]).toEqual([most.authorization, most.tripwires]);
  expect(grant(STRICT, { credentials: ["TOKEN"] }).credentials).toEqual(most.credentials);
});

test("a client can add checks, and the ceiling's stay", async () => {
  const authorization = { allow: [{ tool: "read" }], ask: [{ tool: "shell" }], protectedBranches: ["x"] };
  const policy = grant(STRICT, { authorization, tripwires: { rules: [{ when: { type: "exec" }, action: "alert" }] } });
  const { decide } = await createDecider(policy, "run");
  expect(decide({ kind: "tool", tool: "shell", input: {} }).effect).toBe("deny");
  expect(policy.authorization.protectedBranches).toEqual(["main", "master", "x"]);
  expect(policy.tripwires.rules.map(({ action }) => action)).toEqual(["kill", "alert"]);
});

test.each(["agent", "task"])("a client cannot choose the %s that the ceiling's Cedar policies see", (key) => {
  const ruled = { authorization: { cedar: ["/made/up.cedar"] } };
  expect(grant({}, { [key]: "deployer" })[key], "the control").toBe("deployer");
  expect(() => grant(ruled, { [key]: "deployer" })).toThrow(expect.objectContaining({ status: 403 }));
  expect(grant({ ...ruled, [key]: "fixer" }, { [key]: "fixer" })[key]).toBe("fixer");
});

const OF_THE_HOST = [
  { mounts: ["/srv/other"] },
  { home: "shared" },
  { publish: [8080] },
  { preset: "codex" },
  { tenant: "other" },
  { emulation: true },
  { workspace: { reveal: [".env"] } },
  { credentials: { X: { from: "env:MADE_UP", hosts: ["a.test"] } } },
  { credentials: { X: { from: { command: ["true"] }, hosts: ["a.test"] } } },
  { egress: { pin: { "b.test": "127.0.0.1" } } },
  { egress: { proxy: { url: "http://proxy.example.test:3128" } } },
  { egress: { upstreamCa: ["/made/up.pem"] } },
  { egress: { allow: [{ registry: "npm", url: "https://other.example.test/" }] } },
  { authorization: { cedar: ["/made/up.cedar"] } },
  { authorization: { contained: ["a.test"] } },
  { approvals: { webhook: { url: "https://hook.example.test/", secret: "env:MADE_UP" } } },
  { approvals: { hook: true } },
  { log: { webhook: { url: "https://hook.example.test/", secret: "env:MADE_UP" } } },
  { log: { retain: "1s" } },
  { tripwires: { decoys: false } },
  { tripwires: { modelHosts: ["a.test"] } },
];

test.each(OF_THE_HOST)("%j is a valid policy, and no client may send it", (ask) => {
  expect(policySchema.safeParse(ask).success).toBe(true);
  expect(() => grant(STRICT, ask)).toThrow(/^policy\./);
});

test.each([
  { profile: "trusted" },
  { isolation: "container" },
  { image: "other:1" },
  { image: "oci:/srv/image" },
  { root: true },
  { credentials: ["OTHER"] },
  { credentials: ["constructor"] },
  { limits: { memory: "2GiB" } },
  { limits: { cpus: 3 } },
  { limits: { timeout: "none" } },
  { egress: { budget: { requests: 10 } } },
  { egress: { ask: ["d.test"] } },
  { authorization: { allow: [{ sql: "drop" }] } },
  { approvals: { timeout: "1h" } },
])("%j is beyond the ceiling", (ask) => {
  expect(() => grant(STRICT, ask)).toThrow(expect.objectContaining({ status: 403 }));
});

test("whatever a client sends, all that touches the host is as the operator wrote it", () => {
  const hostly = ({
    mounts,
    home,
    publish,
    egress,
    authorization,
    approvals,
    log,
    mcp,
    domains,
    tripwires,
    emulation,
    tenant,
    workspace,
  }) => [
    ...[mounts, home, publish, egress.pin, egress.proxy, egress.upstreamCa, authorization.cedar, authorization.allow],
    ...[approvals.webhook, log, mcp, domains, tripwires.decoys, emulation, tenant, workspace],
  ];
  const least = grant(STRICT, {});
  const piece = fc.oneof(
    { weight: 1, arbitrary: fc.constantFrom(...OF_THE_HOST) },
    {
      weight: 1,
      arbitrary: fc.dictionary(
        fc.constantFrom(...Object.keys(policySchema.shape), "__proto__"),
        fc.jsonValue({ maxDepth: 2 }),
        { maxKeys: 1 },
      ),
    },
    {
      weight: 4,
      arbitrary: fc.record(
        {
          profile: fc.constantFrom(...Object.keys(PROFILES)),
          isolation: fc.constantFrom(...PROFILES.trusted.tiers),
          image: fc.constantFrom("debian:12", "offered:1", "other:1"),
          workspace: fc.constantFrom({ path: "/srv/app" }, { path: "/etc" }),
          limits: fc.record({ memory: fc.integer({ min: 2 ** 29, max: 2 ** 30 + 2 ** 27 }) }),
        },
        { requiredKeys: [] },
      ),
    },
  );
  let granted = 0;
  const property = fc.property(fc.array(piece, { maxLength: 2 }), (pieces) => {
    const policy = attempt(() =>
      grant(STRICT, JSON.parse(JSON.stringify(pieces.reduce((all, one) => Object.assign(all, one), {}))), [
        "offered:1",
      ]),
    );
    if (!policy) return;
    granted++;
    expect(hostly(policy)).toEqual(hostly(least));
    expect(["debian:12", "offered:1"]).toContain(policy.image);
    expect(policy.isolation).not.toBe("container");
    expect(policy.limits.memory).toBeLessThanOrEqual(2 ** 30);
  });
  fc.assert(property, RUNS);
  expect(granted).toBeGreaterThan(100);
});

test.each(["/", "/etc", "/usr/x", "/work/../proc", "/tmp", "/home", "/lib64", "relative"])(
  "a workspace cannot appear at %s",
  (path) => {
    expect(() => narrow(ceilingOf({}), { workspace: { path } })).toThrow(/cannot appear there/);
  },
);
