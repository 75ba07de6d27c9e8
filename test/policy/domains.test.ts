import { resolve } from "node:path";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { trust } from "../../src/cli/trust.ts";
import { requireApart, touchesOf } from "../../src/policy/domains.ts";
import { hostMatches } from "../../src/policy/egress/host.ts";
import { describeGrants } from "../../src/policy/grants.ts";
import { loadPolicy, resolvePolicy } from "../../src/policy/load.ts";
import { inScratchDirectory, write } from "./scratch.ts";

inScratchDirectory();

const domains = {
  production: { credentials: ["PROD"], hosts: ["db.prod.test", "*.live.test", "a.test:8443"], apart: ["web"] },
  web: { hosts: ["*"] },
  tools: { hosts: ["llm.test", "registry:pypi"] },
};
const credentials = { PROD: { from: "env:PROD", hosts: ["db.prod.test"] } };
const JOINED = /production and web must stay apart/;

test.each([
  { egress: { allow: ["tcp://db.prod.test:5432", "b.test"] } },
  { egress: { allow: ["DB.prod.test."], ask: ["GET b.test/x"] } },
  { egress: { allow: ["*.prod.test"] } },
  { egress: { allow: ["*.x.live.test", "a.test"] } },
  { egress: { allow: ["*.prod.test"], deny: ["POST db.prod.test"] } },
  { egress: { allow: ["*.prod.test"], deny: ["db.prod.test:80"] } },
  { egress: { allow: ["registry:npm"] }, credentials },
  { egress: { allow: [{ registry: "pypi", url: "https://x.live.test/" }, "b.test"] } },
  { egress: { allow: ["b.test"] }, credentials: { prod: credentials.PROD } },
  { preset: "claude-code:login", credentials },
])("%j joins two domains", (policy) => {
  expect(() => resolvePolicy({ ...policy, domains } as never)).toThrow(JOINED);
  expect(() => resolvePolicy(policy as never)).not.toThrow();
});

test.each([
  { egress: { allow: ["tcp://db.prod.test:5432", "*.x.live.test", "llm.test", "registry:pypi"] }, credentials },
  { egress: { allow: ["b.test", "a.test", "live.test", "llm.test"] } },
  { egress: { allow: ["*.prod.test"], deny: ["db.prod.test"] } },
])("%j stays on one side", (policy) => {
  expect(() => resolvePolicy({ ...policy, domains })).not.toThrow();
});

test("a flag counts, and the refusal names the line and both causes", async () => {
  const file = write("p.json", JSON.stringify({ domains, credentials }));
  await expect(loadPolicy({ file })).resolves.toBeDefined();
  await expect(loadPolicy({ file, flags: { allow: ["b.test"] } })).rejects.toThrow(
    /^p.json:1: domains.production.apart.*\n {2}the credential PROD reaches production\n {2}the rule b.test reaches web/,
  );
});

test("a registry counts where the user's settings put it", () => {
  const policy = resolvePolicy({ domains, egress: { allow: ["registry:npm"] } });
  const at = (host) => [{ name: "npm", endpoints: [{ host: "npm.test", port: 443, upstream: { host, port: 443 } }] }];
  expect(() => requireApart(policy, { registries: at("b.test") })).not.toThrow();
  expect(() => requireApart(policy, { registries: at("npm.live.test") })).toThrow(JOINED);
});

test.each([
  [{ a: { hosts: ["a.test"], apart: ["wbe"] }, web: { hosts: ["*"] } }, /names no other domain\n.*"web"/],
  [{ a: { hosts: ["a.test"], apart: ["a"] } }, /names no other domain/],
  [{ a: { apart: [] } }, /is empty/],
  [{ a: { hosts: ["a.test/x"] } }, /whole hosts/],
])("%j is refused", (faulty, message) => {
  expect(() => resolvePolicy({ domains: faulty })).toThrow(message);
});

test("every host that a rule reaches has its domain counted", () => {
  const name = fc.array(fc.constantFrom("a", "b"), { maxLength: 2 }).map((labels) => [...labels, "test"].join("."));
  const pattern = fc.oneof(
    name,
    name.map((one) => `*.${one}`),
  );
  const counted = (allow, deny, member, host) => {
    if (!hostMatches(allow, host) || hostMatches(deny, host)) return;
    const egress = { allow: [allow], deny: [deny] };
    const policy = resolvePolicy({ egress, domains: { named: { hosts: [member] }, rest: { hosts: ["*"] } } });
    expect(touchesOf(policy).map(({ domain }) => domain)).toContain(hostMatches(member, host) ? "named" : "rest");
  };
  fc.assert(fc.property(pattern, pattern, pattern, name, counted), { seed: 5, numRuns: 2000 });
});

test("what trust shows covers whatever decides or hears of an action", () => {
  const lines = describeGrants(
    resolvePolicy({
      egress: { ask: ["llm.test"] },
      authorization: { allow: [{ sql: "drop" }], protectedBranches: [], cedar: ["r.cedar"], contained: ["x.test"] },
      approvals: { webhook: { url: "https://chat.test/h", secret: "env:S" } },
      tripwires: { decoys: false },
      domains,
    }),
  ).join("\n");
  const shown = [
    "if asked   llm.test",
    "unasked    { sql: drop }",
    "no branch",
    resolve("r.cedar"),
    "contained  x.test",
  ];
  for (const part of [...shown, "https://chat.test/h", "decoys: false", "apart from web"])
    expect(lines).toContain(part);
});

test.each(["r.cedar", "../r.cedar"])("trust ends when the Cedar file %s changes", async (file) => {
  vi.spyOn(console, "log").mockImplementationOnce(() => {});
  write(file, "");
  write("cofferdam.yaml", `authorization: { cedar: [${file}] }`);
  await trust(undefined, {});
  await expect(loadPolicy()).resolves.toBeDefined();
  write(file, "permit (principal, action, resource);");
  await expect(loadPolicy()).rejects.toThrow(/changed since/);
});
