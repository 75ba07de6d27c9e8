import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { inScratchDirectory, write } from "../../policy/scratch.ts";
import { ALLOWED, connect, decider, effects, http, mcp, push, sql, tool } from "./support.ts";

const docs = readFileSync(new URL("../../../docs/authorization.md", import.meta.url), "utf8");
inScratchDirectory();

const cedar = (text) => ({ cedar: [write("rules.cedar", text)] });
const on = (effect, action, condition) =>
  `${effect} (principal, action == Action::"${action}", resource) when { ${condition} };\n`;
const argument = (key, test) => `context.input.hasTag("${key}") && context.input.getTag("${key}").${test}`;
const EVERYTHING = "permit (principal, action, resource);\n";

test("the principal is the run, in its agent and tenant", async () => {
  const policies = cedar(`permit (principal in Tenant::"acme", action, resource)
    when { principal in Agent::"acme/fixer" && principal == Run::"run1" && principal has task && principal.task == "T-1" };`);
  const identity = { tenant: "acme", agent: "fixer", task: "T-1" };
  expect((await effects(policies, identity))(tool("t"))).toBe("allow");
  for (const key of Object.keys(identity))
    expect((await effects(policies, { ...identity, [key]: "b" }))(tool("t"))).toBe("ask");
});

test("each kind of action reaches Cedar, in a form that spelling does not change", async () => {
  const of = await effects(
    cedar(
      EVERYTHING +
        on("forbid", "http", 'context.method == "DELETE" || context.lenientPath like "/admin*"') +
        on("forbid", "connect", 'resource == Host::"a.test" && context.port == 22') +
        on("forbid", "sql", 'resource in Host::"db.test" && context.tables.contains("users")') +
        on("forbid", "push", 'resource == Repository::"git.test/acme/app" && context.protected') +
        on("forbid", "mcp", `resource in Server::"files" && ${argument("to.file", 'path like "/etc/*"')}`),
    ),
  );
  const pairs = [
    [http("a.test", "/", "POST", "DELETE"), http("a.test", "/", "POST")],
    [http("a.test", "//ADMIN;x/y"), http("a.test", "/x/admin")],
    [http("a.test", "/x/..%2Fadmin"), http("a.test", "/x/a%2Fb")],
    [connect("a.test", 22), connect("a.test", 23)],
    [sql("drop", "public.Users"), sql("drop", "other")],
    [push("refs/heads/main", "update", "Acme/App.git"), push("refs/heads/x")],
    [mcp("files", "w", { to: { file: "//etc/./a" } }), mcp("other", "w", { to: { file: "/etc/a" } })],
    [mcp("files", "w", { to: { file: "/a/../etc/a" } }), mcp("files", "w", { to: { file: "/a" } })],
  ];
  for (const pair of pairs) expect(pair.map(of), JSON.stringify(pair[0])).toEqual(["deny", "allow"]);
});

test("Cedar and the short rules are one set, with the defaults below both", async () => {
  const of = await effects({
    ...cedar(
      on("permit", "sql", 'context.effect == "drop"') +
        on("@ask forbid", "tool", "true") +
        on("@ask permit", "push", "true"),
    ),
    allow: [{ tool: "*" }],
    deny: [{ sql: "drop", tables: "users" }],
  });
  const actions = [
    sql("drop", "a"),
    sql("drop", "users"),
    sql("truncate", "a"),
    sql("read"),
    tool("t"),
    push("refs/heads/x"),
  ];
  expect(actions.map(of)).toEqual(["allow", "deny", "ask", "allow", "ask", "ask"]);
});

test("a permit opens nothing that egress refuses or holds, nor what a mark or a changed tool holds", async () => {
  const made = await decider(cedar(EVERYTHING));
  for (const effect of ["deny", "ask"] as const)
    expect(made.decide(http("a.test"), { effect, reason: "" }).effect).toBe(effect);
  expect(made.decide(mcp("s", "t", {}, "changed")).effect).toBe("ask");
  const marked = await decider(cedar(EVERYTHING), {}, ["untrusted", "sensitive"]);
  expect([made, marked].map((one) => one.decide(http("a.test"), ALLOWED).effect)).toEqual(["allow", "ask"]);
});

test("an error in evaluation denies, though Cedar alone would allow", async () => {
  const made = await decider(cedar(EVERYTHING + on("forbid", "tool", argument("n", "number * 4096 > 409600"))));
  expect(made.decide(tool("t", { n: 5 })).effect).toBe("allow");
  for (const input of [
    { n: "500" },
    { n: 500.5 },
    { n: [500] },
    { n: null },
    { N: 500 },
    { n: 5, N: 500 },
    { n: 2 ** 52 },
  ]) {
    const { effect, reason } = made.decide(tool("t", input));
    expect([effect, reason]).toEqual(["deny", expect.stringMatching(/^the Cedar policy rules.cedar:2 failed\D*$/)]);
  }
});

test("arguments of each type can be read, and cannot pose as entities", async () => {
  const tests = {
    a: 'text like "x*"',
    b: 'decimal.lessThan(decimal("20.0"))',
    c: "flag",
    d: 'list.contains("x")',
    e: 'type == "object"',
  };
  const all = Object.entries(tests).map(([key, one]) => argument(key, one));
  const of = await effects(cedar(on("permit", "tool", all.join(" && "))));
  const input = { a: "x\ud800", b: 19.99, c: true, d: ["x"], e: { __entity: { type: "Run", id: "r" } } };
  expect([input, { ...input, b: 20 }].map((one) => of(tool("t", one)))).toEqual(["allow", "ask"]);
});

test("a remembered decision does not outlive the marks that it was made under", async () => {
  const made = await decider({ ...cedar(on("forbid", "http", "principal.untrusted")), untrusted: ["b.test"] });
  expect(made.decide(http("a.test"), ALLOWED).effect).toBe("allow");
  made.observe(http("b.test"));
  expect(made.decide(http("a.test"), ALLOWED).effect).toBe("deny");
});

test.each([
  [on("forbid", "sql", '\n\ncontext.efect == "drop"'), /^rules.cedar:5: attribute `efect`.*\n.*`effect`/],
  [on("forbid", "sql", "context.port == ;"), /^rules.cedar:3: unexpected/],
  [on("forbid", "sequel", "true"), /^rules.cedar:3: unrecognized action/],
  [on("forbid", "tool", 'context.input.getTag("a").flag'), /^rules.cedar:3: .*\n.*hasTag/],
  [on("@aks permit", "tool", "true"), /^rules.cedar:3: unknown annotation @aks\n.*"ask"/],
  [on("forbid", "tool", "context.input.hasTag(principal.agent)"), /computed/],
  ["forbid (principal, action, resource)", /^rules.cedar:3: unexpected end/],
  ["forbid (principal == ?principal, action, resource);", /^rules.cedar:3: .*template/],
  [`// ${"x".repeat(300_000)}`, /larger than 256KiB/],
])("a faulty file is refused with its line: %#", async (text, message) => {
  await expect(decider(cedar(`// ééééééééééé; "\n@id("a;//")${EVERYTHING}${text}`))).rejects.toThrow(message);
});

test("a file is read however it was saved, and one that is missing is refused", async () => {
  for (const end of ["\r\n", "\r"]) {
    const made = await decider(cedar(`\ufeff// a${end}${end}forbid (principal, action, resource);${end}`));
    expect(made.decide(tool("t")).reason).toBe("denied by the Cedar policy rules.cedar:3");
  }
  await expect(decider({ cedar: ["none.cedar"] })).rejects.toThrow(/none.cedar: it does not exist/);
});

test("a policy that breaks Cedar does not break it for another run", async () => {
  const of = await effects(cedar(EVERYTHING));
  const deep = on("forbid", "tool", `${"(".repeat(20_000)}true${")".repeat(20_000)}`);
  await expect(decider(cedar(deep))).rejects.toThrow(/rules.cedar:1: Cedar failed/);
  expect(of(tool("t"))).toBe("allow");
});

test("the manual's policies validate and decide as it says", async () => {
  const of = await effects(cedar(/```cedar\n(.*?)```/s.exec(docs)[1]), { agent: "support" });
  expect([50, 500, "500"].map((amount) => of(mcp("billing", "refund", { amount })))).toEqual(["allow", "ask", "deny"]);
});
