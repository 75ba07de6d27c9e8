import { posix } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { inputMatches } from "../../../src/authorization/rules/arguments.ts";
import { glob } from "../../../src/policy/glob.ts";
import { connect, decider, effects, http, mcp, push, sql, tool } from "./support.ts";

const SEEDED = { seed: 5, numRuns: 2000 };

test("with no rules, what cannot be undone asks", async () => {
  const of = await effects();
  for (const effect of ["read", "session", "write", "create"]) expect(of(sql(effect, "t"))).toBe("allow");
  for (const effect of ["unbounded", "alter", "drop", "truncate", "grant", "opaque"])
    expect(of(sql(effect))).toBe("ask");
  expect([push("refs/heads/fix"), push("refs/tags/main", "create")].map(of)).toEqual(["allow", "allow"]);
  const asking = [push("refs/heads/main"), push("refs/heads/Master"), push("HEAD"), push("refs/tags/v1", "delete")];
  for (const action of [...asking, tool("Read"), mcp("files", "read")]) expect(of(action)).toBe("ask");
  expect((await decider()).decide(http("a.test")).effect).toBe("deny");
});

test("protectedBranches replaces the usual two", async () => {
  const of = await effects({ protectedBranches: ["release/*"] });
  expect([push("refs/heads/main"), push("refs/heads/release/1/x")].map(of)).toEqual(["allow", "ask"]);
});

test("deny beats ask beats allow beats the default, and the reason names the rule", async () => {
  const made = await decider({ allow: [{ sql: "*" }], ask: [{ sql: "write" }], deny: [{ sql: "write", tables: "a" }] });
  expect(made.decide(sql("write", "a"))).toEqual({
    effect: "deny",
    reason: "denied by the rule { sql: write, tables: a }",
  });
  expect([sql("write", "b"), sql("drop", "b")].map((one) => made.decide(one).effect)).toEqual(["ask", "allow"]);
});

test("a changed MCP tool asks where it is allowed, and stays denied where it is denied", async () => {
  const of = await effects({ allow: [{ mcp: "files" }], deny: [{ mcp: "files", tool: "rm" }] });
  const calls = [
    mcp("files", "read", {}, "new"),
    mcp("files", "read", {}, "changed"),
    mcp("files", "rm", {}, "changed"),
  ];
  expect(calls.map(of)).toEqual(["allow", "ask", "deny"]);
});

test("a tool's name grants as it is spelt, and refuses however it is spelt and wherever it is served", async () => {
  const of = await effects({ allow: [{ tool: "Read*" }], deny: [{ tool: "Bash" }] });
  expect([tool("ReadFile"), tool("readfile"), mcp("any", "Read")].map(of)).toEqual(["allow", "ask", "ask"]);
  for (const one of [tool("BASH"), tool(" bash"), tool("Ba\u200bsh"), tool("Baſh"), mcp("any", "bash")]) {
    expect(of(one)).toBe("deny");
  }
});

test.each([
  [
    "git diff *",
    ["git diff", "git diff src/a.ts", "git diff main..HEAD", 'git diff "a b"'],
    ["git difftool", "GIT diff x"],
  ],
  [
    "git diff *",
    [],
    ["; id", "&& id", "| id", "\nid", "$(id)", "`id`", "> f", "<(id)", "& id"].map((end) => `git diff x ${end}`),
  ],
  ["cat docs/*", ["cat docs/a"], ["cat docs/../a", 'cat docs/.""./a', "cat docs/.?/a", "cat docs/{.,.}./a"]],
  ["make * && make test", ["make x && make test"], ["make x && id && make test"]],
  [
    "/srv/**",
    ["/srv/a/b", "/srv//a/./b"],
    ["/srv/../etc", "/srv/%2e%2e/etc", "/srv2/a", "srv/a", "/SRV/a", "/srv/a;id"],
  ],
  ["./*", ["./test.sh -v"], ["rm -r x"]],
  ["/**/test.sh", ["/a/test.sh"], ["/bin/rm a/test.sh"]],
  ["/srv/*", ["/srv/a"], ["/srv/a/b"]],
  ["*/notes.md", ["a/notes.md"], ["/notes.md", "~/notes.md"]],
  [{ path: "/app/**" }, ["/app/(site)/$id.tsx"], ["/app/a/../../x", "/app/..\\x", "/app/a\0"]],
  [{ text: "Re: *" }, ["Re: a; b (c)"], ["re: a"]],
  [
    "https://*.a.test/**",
    ["https://x.a.test/b?c=1&d=2", "https://X.a.test"],
    [
      "https://b.test#.a.test/",
      "https://b.test?.a.test/",
      "https://x.a.test@b.test/",
      "https://b.test\\.a.test/",
      "https://x.a.test:8/",
      "http://x.a.test/",
    ],
  ],
  ["/srv/**", [["/srv/a", "/srv/b"]], [["/srv/a", "/etc/b"], [], { a: "/srv/a" }, null, 1]],
  [5, [5], ["5", 6]],
])("a grant of %j surely covers its value", async (pattern, covered, others) => {
  const of = await effects({ allow: [{ tool: "t", input: { a: pattern } }] });
  for (const a of covered) expect(of(tool("t", { a })), `${a}`).toBe("allow");
  for (const a of others) expect(of(tool("t", { a })), `${a}`).toBe("ask");
});

test.each([
  [
    "git push *",
    ["git push", "cd x; git  push -f", "/usr/bin/git -C . push", "sh -c 'g\\it pu\"\"sh'", ["git", "push"], "GIT PUSH"],
    ["git pull", "echo push"],
  ],
  [
    "/etc/**",
    [
      "/etc",
      "/tmp/../etc/a",
      "//ETC/./a",
      "../etc/a",
      "a",
      "file:///etc/a",

      "/tmp/%2e%2e/etc/a",
      "cat /etc/a",
      ["/a", "/etc/a"],
      { to: "/etc/a" },
    ],
    ["/srv/etc", "/etcetera"],
  ],
  ["/srv/key.pem", ["key.pem", "./srv/key.pem", "~/key.pem"], ["other.pem"]],
  ["~/.ssh/**", ["/home/u/.ssh/id", "~u/.ssh/id", ".ssh/id"], ["/home/u/a", "src/a"]],
  [".env", [".env", "/app/.ENV", "cat ./.env"], [".envrc"]],
  [
    "https://b.test",
    ["http://B.test./x", "https://u@b.test:8/", "b.test/x", "curl https://b.test/x"],
    ["https://a.test/b.test"],
  ],
  ["https://b.test/admin/**", ["https://b.test/%61dmin", "https://b.test/x/../admin/y?z"], ["https://b.test/x"]],
  [true, [true, "true", 1], [false]],
  [5, ["5", "5.0", [5]], [6]],
])("a refusal of %j covers what it might", async (pattern, covered, others) => {
  const of = await effects({ allow: [{ tool: "t" }], deny: [{ tool: "t", input: { a: pattern } }] });
  for (const a of covered) expect(of(tool("t", { a })), `${a}`).toBe("deny");
  for (const a of others) expect(of(tool("t", { a })), `${a}`).toBe("allow");
});

test("keys are found when nested or spelt otherwise, and a missing one grants nothing", async () => {
  const input = { "edits.path": "/srv/**" };
  const granted = await effects({ allow: [{ tool: "t", input }] });
  const refused = await effects({ allow: [{ tool: "t" }], deny: [{ tool: "t", input }] });
  const [inside, outside] = [{ path: "/srv/a" }, { path: "/a" }];
  for (const [edits, grant, refusal] of [
    [inside, "allow", "deny"],
    [[inside, inside], "allow", "deny"],
    [[inside, outside], "ask", "deny"],
    [[inside, {}], "ask", "deny"],
    [{ ...inside, PATH: "/a" }, "ask", "deny"],
    [{ PATH: "/srv/a" }, "ask", "deny"],
    [[], "ask", "allow"],
    [undefined, "ask", "allow"],
  ]) {
    expect(
      [granted, refused].map((of) => of(tool("t", { edits }))),
      JSON.stringify(edits),
    ).toEqual([grant, refusal]);
  }
});

test("a grant needs every table, in its schema", async () => {
  const of = await effects({ allow: [{ sql: "*", database: "app", tables: ["scratch.*", "tmp_*"] }] });
  expect(of(sql("drop", "scratch.a", "tmp_b", "public.tmp_c"))).toBe("allow");
  const others = [sql("drop", "scratch.a", "users"), sql("drop", "a"), sql("drop"), sql("opaque", "tmp_a")];
  for (const one of [...others, { ...sql("drop", "tmp_a"), database: "App" }]) expect(of(one)).toBe("ask");
});

test("a refusal covers a table by any name, and what could reach it unnamed", async () => {
  const of = await effects({ allow: [{ sql: "*" }], deny: [{ sql: ["write", "drop"], tables: "public.users" }] });
  const covered = [sql("write", "users"), sql("unbounded", "a", "PUBLIC.Users"), sql("truncate", "users")];
  for (const one of [...covered, sql("drop"), sql("opaque")]) expect(of(one)).toBe("deny");
  for (const one of [sql("write", "other.users"), sql("read", "users"), sql("drop", "a")])
    expect(of(one)).toBe("allow");
  const unread = await effects({ deny: [{ sql: "read", tables: "keys" }] });
  expect([sql("write", "keys"), sql("read"), sql("read", "a")].map(unread)).toEqual(["deny", "allow", "allow"]);
});

test("pushes match by host, repository, branch and change", async () => {
  const of = await effects({
    allow: [{ push: "acme/*", host: "git.test", branch: "agent/*", change: "delete" }],
    deny: [{ push: "acme/vault.git" }],
  });
  const deletion = push("refs/heads/agent/1", "delete");
  expect([deletion, { ...deletion, host: "b.test" }, push("refs/tags/agent/1", "delete")].map(of)).toEqual([
    "allow",
    "ask",
    "ask",
  ]);
  for (const name of ["acme/vault", "ACME/Vault.GIT", "acme//vault/", "acme/x/../vault", "acme/v%61ult"]) {
    expect(of(push("refs/heads/x", "update", name))).toBe("deny");
  }
});

test("a rule that refuses statements or pushes covers a connection that would carry them unread", async () => {
  const anywhere = { deny: [{ sql: "drop" }], ask: [{ push: "acme/app" }] };
  const ports = [5432, 22, 9418, 6379].map((port) => connect("a.test", port));
  expect(ports.map(await effects(anywhere))).toEqual(["deny", "ask", "ask", "allow"]);
  expect(ports.map(await effects({ allow: anywhere.deny }))).toEqual(Array(4).fill("allow"));
  const at = (host) => effects({ deny: [{ sql: "drop", host }] });
  expect(ports.map(await at("a.test"))).toEqual(["deny", "allow", "allow", "deny"]);
  expect(ports.map(await at("a.test:6379"))).toEqual(["allow", "allow", "allow", "deny"]);
  expect(ports.map(await at("b.test"))).toEqual(Array(4).fill("allow"));

  const bound = (ssh) => ({
    credentials: {
      DB: { from: "env:DB", hosts: ["tcp://a.test:5432"], postgres: {} },
      KEY: { from: "ssh-agent", hosts: ["tcp://a.test:22"], ssh },
    },
  });
  expect(ports.slice(0, 2).map(await effects(anywhere, bound({})))).toEqual(["allow", "allow"]);
  expect(ports.slice(0, 2).map(await effects(anywhere, bound({ commands: "any" })))).toEqual(["allow", "ask"]);
});

test("input too deep to match is denied, and long input takes no backtracking", async () => {
  const of = await effects({
    allow: [{ tool: "t" }],
    deny: [{ tool: "t", input: { a: ["*a*a*a*a*b", "/**/a/**/a/**/b"] } }],
  });
  expect(of(tool("t", { a: JSON.parse(`${"[".repeat(1e5)}${"]".repeat(1e5)}`) }))).toBe("deny");
  for (const piece of ["a", "/a", "%25", "-", "."]) expect(of(tool("t", { a: `/${piece.repeat(5e4)}` }))).toBe("allow");
  expect([9000, 11_000].map((count) => of(tool("t", { a: `/${"a ".repeat(count)}` })))).toEqual(["allow", "deny"]);
});

const text = (...pieces) => fc.array(fc.constantFrom(...pieces), { maxLength: 7 }).map((all) => all.join(""));

test("a star matches as a regular expression's would", () => {
  const same = (pattern, value) =>
    glob(pattern, value) === new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(value);
  fc.assert(fc.property(text("a", "b", "*"), text("a", "b"), same), SEEDED);
});

test("a path is granted only if it resolves inside, and refused whenever it does", () => {
  const agrees = (a, from) => {
    const inside = `${posix.resolve(from, a)}/`.startsWith("/srv/");
    const is = (reading) => inputMatches({ a: ["/srv/**"] }, { a }, reading);
    return inside ? is("might") : !is("surely");
  };
  fc.assert(
    fc.property(text("/", "/srv", "/srv/", "..", "../", ".", "a"), fc.constantFrom("/", "/srv", "/a/b"), agrees),
    SEEDED,
  );
});

test.each([
  [{ deny: [{ sql: "dorp" }] }, /deny\[0\].sql: unknown value\n.*"drop"/],
  [{ deny: [{ sql: "drop", tables: [] }] }, /empty list/],
  [{ deny: [{ tool: "Edit|Write" }] }, /only \* is a wildcard/],
  [{ deny: ["a.test"] }, /belong under egress/],
  [{ deny: [{ sql: "drop", branch: "x" }] }, /unknown key/],
  [{ contained: ["workspace"] }, /never asks/],
])("the rule %j is refused", (authorization, message) => {
  expect(() => decider(authorization)).toThrow(message);
});
