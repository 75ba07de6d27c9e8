import { Readable } from "node:stream";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { problemWithArguments } from "../../../src/authorization/mcp/arguments.ts";
import { MOST } from "../../../src/authorization/mcp/json.ts";
import { linesOf } from "../../../src/authorization/mcp/lines.ts";
import { readMessage } from "../../../src/authorization/mcp/message.ts";
import { serverNameOf } from "../../../src/cli/mcp-name.ts";
import { checkLiveRule } from "../../../src/policy/combine.ts";
import { parseRule } from "../../../src/policy/egress/index.ts";
import { resolvePolicy } from "../../../src/policy/load.ts";

const SEEDED = { seed: 5, numRuns: 300 };
const call = (input) => `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"a","arguments":${input}}}`;
const read = (text, from = "client") => readMessage(Buffer.from(text), from);

describe("a client's message", () => {
  it.each([
    ['{"a":1,"a":2}', /repeated/],
    ['{"a":1,"\\u0061":2}', /repeated/],
    ['{"x":[{"path":1,"PATH":2}]}', /letter case/],
    ['{"key":1,"\u212aey":2}', /letter case/],
    ['{"sql":1,"ſql":2}', /letter case/],
    ['{"__proto__":{}}', /__proto__/],
    ['{"a":"x\\u0000y"}', /NUL/],
    ['{"a":"\\ud800"}', /surrogate/],
    ['{"a":9007199254740993}', /exactly/],
    ['{"a":9007199254740993.0}', /exactly/],
    ['{"a":1.000000000000000000001}', /exactly/],
    ['{"a":1e999}', /exactly/],
    ['{"a":1e-999}', /exactly/],
    ['{"a":NaN}', /not JSON/],
    ['{"a":1,}', /not JSON/],
    ['{/* */"a":1}', /not JSON/],
    [`${"[".repeat(200)}${"]".repeat(200)}`, /nested/],
  ])("is refused, with its id, for its wrong arguments %#", (input, problem) => {
    expect(read(call(input))).toMatchObject({ problem: expect.stringMatching(problem), id: 7, isResponse: false });
  });

  it.each([
    [`[${call("{}")}]`, /batch/],
    [call("{}") + call("{}"), /not JSON/],
    [call("{}").replace("method", "Method"), /not JSON-RPC's/],
    [call("{}").replace("arguments", "Arguments"), /letter case/],
    [call("{}").replace('"id":7', '"id":null'), /its id/],
    [call("{}").replace('"id":7', '"id":7,"result":{}'), /exactly one/],
    [call("{}").replace("tools/call", "tools/call "), /no name/],
    [Buffer.from(call("{}"), "utf16le"), /not UTF-8/],
    [Buffer.from(call('{"a":"\xe9"}'), "latin1"), /not UTF-8/],
  ])("is refused in its wrong form %#", (text, problem) => {
    expect(read(text).problem).toMatch(problem);
  });

  it("keeps its numbers as written, and may have a BOM", () => {
    const text = call('{"a":[1.0,-0,6.02e23,0.10000000000000001,9007199254740991],"b":{"a":"😀"}}');
    expect(read(`\ufeff${text}`).text).toBe(text);
  });

  it("is forwarded as one line that means what was decided on", () => {
    const value = fc.jsonValue({ stringUnit: fc.constantFrom(...'ab"\\{}:,\r\n\x85\u2028é') });
    const property = fc.property(value, fc.constantFrom("", "\r", "\r\n\t"), (input, space) => {
      const text = call(JSON.stringify({ input }, undefined, space));
      const message = read(text);
      fc.pre(!/exactly/.test(message.problem));
      expect(message.text).not.toMatch(/[\r\n\x85\u2028\u2029]/);
      expect(JSON.parse(message.text)).toEqual(JSON.parse(text));
      expect(message.params).toEqual(JSON.parse(text).params);
    });
    fc.assert(property, SEEDED);
  });

  it("never throws, however it is damaged", () => {
    const whole = Buffer.from(call('{"a":[1,"b",{"c":null}]}'));
    const property = fc.property(fc.nat(whole.length), fc.nat(4), fc.uint8Array({ maxLength: 3 }), (at, cut, bytes) => {
      const damaged = Buffer.concat([whole.subarray(0, at), bytes, whole.subarray(at + cut)]);
      const message = read(damaged);
      if (!message.problem) expect(JSON.parse(message.text)).toEqual(JSON.parse(damaged.toString()));
    });
    fc.assert(property, SEEDED);
  });
});

it("lets a server's data be, but not what could hide a list of tools", () => {
  const result = (text) => read(`{"result":${text},"jsonrpc":"2.0","id":3}`, "server");
  expect(result('{"x":{"a":12345678901234567890,"A":"\\u0000"}}').text).toContain("12345678901234567890");
  expect(result('{"tools":[],"tools":[]}')).toMatchObject({ id: 3, isResponse: true, problem: /repeated/ });
  expect(result('{"Tools":[]}').problem).toMatch(/letter case/);
});

it("splits lines wherever chunks end, and finds the id of one that is too long", async () => {
  const filler = Array(17).fill(Buffer.alloc(MOST.bytes / 16, "x"));
  const chunks = ["on", "e\r\n\r\n", '{"result":{"a":"', ...filler, '"},"jsonrpc":"2.0","id":4}\nla', "st"];
  const lines = await Readable.from(linesOf(Readable.from(chunks.map((chunk) => Buffer.from(chunk))))).toArray();
  expect(lines).toMatchObject([Buffer.from("one\r"), { id: 4, problem: "it is over 16MiB" }, Buffer.from("last")]);
});

it("finds an argument in another letter case than its schema's, at any depth", () => {
  const edit = { properties: { oldText: {}, more: { $ref: "#" } } };
  const schema = { properties: { path: {}, edits: { items: { anyOf: [{ $ref: "#/$defs/edit" }] } } }, $defs: { edit } };
  expect(problemWithArguments({ path: "a", extra: 1, edits: [{ oldText: "b" }] }, schema)).toBeUndefined();
  expect(problemWithArguments({ Path: "a" }, schema)).toContain('"Path"');
  expect(problemWithArguments({ edits: [{}, { oldtext: "b" }] }, schema)).toContain('"oldtext"');
  expect(problemWithArguments({ edits: [{ more: { PATH: 1 } }] }, schema)).toContain('"PATH"');
});

it("gives up on a schema and arguments that multiply each other", () => {
  const each = (value) => Object.fromEntries(Array.from({ length: 5000 }, (_, index) => [`k${index}`, value]));
  expect(problemWithArguments(each({}), { properties: each({ $ref: "#" }) })).toMatch(/too intricate/);
  expect(problemWithArguments(each({}), { properties: each({}) })).toBeUndefined();
});

it.each([
  ["npx -y @modelcontextprotocol/server-filesystem@1.2 /data", "server-filesystem"],
  ["npx @playwright/mcp@latest", "playwright-mcp"],
  ["uvx --from git+https://example.test/x mcp-server-git==1.0", "mcp-server-git"],
  ["/usr/bin/node /srv/weather/dist/index.js", "weather"],
  ["python3 -m notes.server", "notes.server"],
  ["node server.js", "server"],
  ["node", undefined],
])("names the server of %s", (command, name) => {
  expect(serverNameOf(command.split(" "))).toBe(name);
});

describe("the policy's mcp key", () => {
  const mcp = { notes: "https://MCP.example.test:8443/v1/mcp/?b=2&a=1" };

  it("gives a URL its normal form, and opens no egress", () => {
    const policy = resolvePolicy({ mcp });
    expect(policy.mcp.notes).toMatchObject({ host: "mcp.example.test", port: 8443, path: "/v1/mcp", query: "a=1&b=2" });
    expect(policy.egress.allow).toEqual([]);
  });

  it.each([
    [{ notes: "mcp.example.test" }, /mcp\.notes.*expected a URL/],
    [{ notes: "https://me:secret@example.test/" }, /holds a login/],
    [{ notes: "http://127.0.0.1:1/" }, /is an address/],
    [{ "../notes": "https://example.test/" }, /no valid name/],
    [{ a: "https://example.test/mcp", b: "https://example.test/mcp/" }, /has the URL of a/],
  ])("refuses %j", (value, problem) => {
    expect(() => resolvePolicy({ mcp: value })).toThrow(problem);
  });

  it("refuses a tcp:// rule to the server, at the start and later", () => {
    const tunnel = "tcp://mcp.example.test:8443";
    expect(() => resolvePolicy({ mcp, egress: { allow: [tunnel] } })).toThrow(/around the gate/);
    expect(() => resolvePolicy({ mcp, egress: { ask: [tunnel] } })).toThrow(/around the gate/);
    expect(() => checkLiveRule(resolvePolicy({ mcp }), parseRule(tunnel))).toThrow(/around the gate/);
    expect(resolvePolicy({ mcp, egress: { allow: ["tcp://mcp.example.test:22"] } }).egress.allow).toHaveLength(1);
  });
});
