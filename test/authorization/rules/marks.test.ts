import { expect, test } from "vitest";
import { resolvePolicy } from "../../../src/policy/load.ts";
import { createAuthorization } from "../../../src/sandbox/wiring/authorization.ts";
import { ALLOWED, connect, decider, http, mcp, push, sql, tool } from "./support.ts";

const BOTH = ["untrusted", "sensitive"];
const database = { credentials: { DB: { from: "env:DB", hosts: ["tcp://db.test:5432"], postgres: {} } } };
const effectIn = (made) => (action) => made.decide(action, ALLOWED).effect;

test("sending asks only once both kinds have been read, in either order", async () => {
  for (const reads of [
    ["web.test", "crm.test"],
    ["crm.test", "web.test"],
  ]) {
    const made = await decider({ untrusted: ["web.test"], sensitive: ["crm.test"] });
    for (const host of reads) {
      expect(effectIn(made)(http("a.test", "/", "POST"))).toBe("allow");
      expect([made.observe(http(host)).length, made.observe(http(host)).length]).toEqual([1, 0]);
    }
    expect([made.marks, effectIn(made)(http("a.test", "/", "POST"))]).toEqual([BOTH, "ask"]);
  }
});

test("then every way out asks, a GET too, whatever allows it; reading a database does not", async () => {
  const rules = { allow: [{ tool: "*" }, { mcp: "*" }], deny: [{ tool: "rm" }] };
  const ways = [
    http("a.test"),
    connect("a.test", 22),
    push("refs/heads/x"),
    sql("write", "a"),
    tool("t"),
    mcp("s", "t"),
  ];
  expect(new Set(ways.map(effectIn(await decider(rules, database))))).toEqual(new Set(["allow"]));
  const of = effectIn(await decider(rules, database, BOTH));
  expect(new Set(ways.map(of))).toEqual(new Set(["ask"]));
  expect([sql("read", "a"), connect("db.test", 5432), tool("rm")].map(of)).toEqual(["allow", "allow", "deny"]);
});

test("what is contained does not ask for the marks, and gains nothing else", async () => {
  const contained = ["POST llm.test/v1/**", "git.test", { tool: ["Read", "Grep"] }];
  const of = effectIn(await decider({ contained, allow: [{ tool: "Read" }] }, {}, BOTH));
  expect([http("llm.test", "/v1/a", "POST"), tool("Read")].map(of)).toEqual(["allow", "allow"]);
  const others = [http("llm.test", "/v1/..%2Ffiles", "POST"), http("llm.test", "/v1/a", "POST", "PUT"), tool("Grep")];
  for (const one of [...others, connect("git.test", 443), push("refs/heads/x")]) expect(of(one)).toBe("ask");
});

test("a preset's own hosts stay usable", async () => {
  const credentials = { ANTHROPIC_API_KEY: { from: "env:KEY", hosts: ["api.anthropic.com"] } };
  const request = http("api.anthropic.com", "/v1/messages", "POST");
  expect(effectIn(await decider({}, { credentials, preset: "claude-code" }, BOTH))(request)).toBe("allow");
  expect(effectIn(await decider({}, { credentials }, BOTH))(request)).toBe("ask");
});

test.each([
  [
    "a.test/private/**",
    [http("a.test", "//Private/x"), http("a.test", "/x/..%2Fy"), connect("a.test", 8)],
    [http("a.test", "/x")],
  ],
  ["GET a.test", [http("a.test", "/", "WEBSOCKET")], [http("a.test", "/", "POST")]],
  [
    { sql: "read", tables: "keys" },
    [sql("read", "public.KEYS"), sql("write", "keys"), sql("opaque"), connect("raw.test", 5432)],
    [sql("read", "a"), connect("db.test", 5432)],
  ],
  [{ mcp: "mail" }, [mcp("mail", "list")], [mcp("files", "list")]],
  [{ tool: "Read", input: { path: "/hr/**" } }, [tool("Read", { path: "/a/../hr/x" })], [tool("Read", { path: "/a" })]],
])("the source %j marks whatever might read it", async (source, reads, others) => {
  const marks = async (action) => (await decider({ sensitive: [source] }, database)).observe(action);
  for (const action of reads) expect(await marks(action)).toEqual(["sensitive"]);
  for (const action of others) expect(await marks(action)).toEqual([]);
});

test("what reads and sends in one step is judged by what it will have read", async () => {
  const made = await decider(
    { untrusted: ["workspace"], sensitive: ["crm.test", { sql: "read", tables: "keys" }] },
    database,
  );
  expect(made.marks).toEqual(["untrusted"]);
  const channels = [http("crm.test"), http("crm.test", "/", "WEBSOCKET"), connect("crm.test", 22)];
  expect(channels.map(effectIn(made))).toEqual(["allow", "ask", "ask"]);
  const insert = sql("write", "tickets");
  const beside = (table) => made.decide(insert, undefined, [insert, sql("read", table)]).effect;
  expect([beside("other"), beside("keys")]).toEqual(["allow", "ask"]);
});

test.each([
  [["web.test"], 1],
  [["web.test", "crm.test"], 2],
])("a connection that was held while the run read %j is put to a person %i times", async (reads, times) => {
  const policy = resolvePolicy({ authorization: { untrusted: ["web.test"], sensitive: ["crm.test"] } });
  const { approvals, authorize, observe } = await createAuthorization("run", policy, () => 1);
  const reasons = [];
  approvals.listen("callback", ({ reason }) => {
    for (const host of reads) observe([http(host)], host);
    return reasons.push(reason) > 0;
  });
  const prior = { effect: "ask", reason: "a rule asks" } as const;
  const verdict = await authorize({ actions: [connect("a.test", 22)], prior, target: "a.test:22", shown: () => ({}) });
  expect(verdict.allowed).toBe(true);
  expect(reasons).toEqual(["a rule asks", expect.stringMatching(/untrusted and sensitive/)].slice(0, times));
});
