import { expect, test } from "vitest";
import { parse } from "yaml";
import { decideRequest } from "../../../src/policy/egress/decide.ts";
import { egressSchema, formatRule, parseRule } from "../../../src/policy/egress/index.ts";
import { suggestPolicy } from "../../../src/policy/egress/suggest.ts";

const request = (method, host, path, more = {}) => ({
  method,
  host,
  path,
  port: 443,
  search: "",
  headers: {},
  ...more,
});
const problemOf = (egress) => JSON.stringify(egressSchema.safeParse(egress).error?.issues);

test.each([
  [" API.Example.Test. ", "api.example.test"],
  ["bücher.test:8443", "xn--bcher-kva.test:8443"],
  ["TCP://Git.Test:22/", "tcp://git.test:22"],
  ["get,post *.a.test/x/%7euser/** /é", "GET,POST *.a.test/x/~user/** /%C3%A9"],
  ["registry: npm", "registry:npm"],
  ["registry:5000", "registry:5000"],
])("%j is the rule %s", (text, normal) => {
  expect(formatRule(parseRule(text))).toBe(normal);
  expect(parseRule(normal)).toEqual(parseRule(text));
});

test.each([
  ["localhost:3000", 'pin: { host.internal: "127.0.0.1" }'],
  ["tcp://app.localhost:5432", "tcp://host.internal:5432"],
  ["10.0.0.5:8080", 'host.internal: "10.0.0.5"'],
  ["[::1]:80", "is an address"],
  ["2130706433", "is an address"],
  ["https://a.test/v1", "Write a.test, or a.test/v1/**"],
  ["ssh://a.test:22", "tcp://a.test:22"],
  [".a.test", "write *.a.test"],
  ["*", "is no host pattern"],
  ["a.test,b.test", "several hosts"],
  ["a.test:70000", "no valid port"],
  ["tcp://a.test", "has no port"],
  ["a.test/x?y=1", "has a query"],
  ["a.test/x**", "inside a segment"],
  ["registry:npn", "Choose from npm"],
  ["", "is no rule"],
])("%j is refused, saying %s", (text, message) => {
  expect(() => parseRule(text)).toThrow(message);
});

test("what could not be enforced is refused at load", () => {
  expect(problemOf({ allow: ["tcp://a.test:443"], ask: ["POST a.test"] })).toContain("get around POST a.test");
  expect(problemOf({ allow: ["GET a.test", "tcp://a.test:443"] })).toContain("get around GET a.test");
  expect(problemOf({ allow: ["tcp://a.test:443"], deny: ["DELETE *.test"] })).toContain("get around DELETE *.test");
  expect(problemOf({ pin: { "a.test": "b.test" } })).toContain("expected an IP address");
  expect(problemOf({ ask: [], allow: ["GET a.test", "tcp://a.test:22"] })).toBeUndefined();
});

test.each([
  ["allow", request("GET", "x.a.test", "/")],
  ["allow", request("GET", "x.y.a.test", "/", { port: 80 })],
  ["deny", request("GET", "a.test", "/")],
  ["deny", request("GET", "xa.test", "/")],
  ["deny", request("GET", "x.a.test", "/", { port: 8443 })],
  ["deny", request("GET", "x.a.test", "/admin/users")],
  ["deny", request("GET", "x.a.test", "//ADMIN;v=1/users")],
  ["deny", request("GET", "x.a.test", "/x%2F..%2Fadmin")],
  ["deny", request("DELETE", "x.a.test", "/")],
  ["deny", request("POST", "x.a.test", "/", { search: "?_method=delete" })],
])("%s %j", (effect, subject) => {
  const rules = egressSchema.parse({ allow: ["*.a.test"], deny: ["*.a.test/admin/**", "DELETE *.test"] });
  expect(decideRequest(rules, subject).effect).toBe(effect);
});

test("a suggestion is the refused rules, merged, and nothing that a sandbox could slip in", () => {
  const rules = ["b.test", "b.test", "GET b.test/x", "POST a.test/2", "POST a.test/1,:'", "tcp://c.test:22", "null"];
  const events = [...rules, "*.test", "x\n    - y.test", undefined].map((rule) => ({
    type: "egress",
    decision: "deny",
    rule,
  }));
  expect(parse(suggestPolicy(events))).toEqual({
    egress: {
      allow: ["null", "b.test", "tcp://c.test:22", { host: "a.test", methods: ["POST"], paths: ["/1,:'", "/2"] }],
    },
  });
  expect(suggestPolicy([{ type: "egress", decision: "allow", rule: "a.test" }])).toBe("");
});
