/** The gate between the official SDKs' clients and servers, under the real rules and approvals, with no sandbox. */
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { Client as ModernClient } from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CreateMessageRequestSchema, ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { StdioServerTransport as ModernTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { afterEach, beforeEach, describe, expect, it } from "vitest";
import { McpGate } from "../../../src/authorization/mcp/gate.ts";
import { StdioRelay } from "../../../src/authorization/mcp/stdio.ts";
import { resolvePolicy } from "../../../src/policy/load.ts";
import { createAuthorization } from "../../../src/sandbox/wiring/authorization.ts";
import { modernServer, newNotes, notesServer, textOf } from "../../support/servers/mcp.ts";

const SAMPLED = { model: "made-up", role: "assistant", content: { type: "text", text: "an answer" } };
const ALLOW = { allow: [{ mcp: "notes", tool: ["note", "reword", "sample", "roots"] }] };
const POLL = { timeout: 20_000, interval: 10 };
const running = [];

beforeEach(() => {
  process.env.COFFERDAM_HOME = mkdtempSync(join(tmpdir(), "cofferdam-mcp-"));
});
afterEach(() => {
  for (const stop of running.splice(0)) stop();
  rmSync(process.env.COFFERDAM_HOME, { recursive: true });
});

async function start({ authorization = ALLOW, notes = newNotes(), tenant = "default", modern = false } = {}) {
  const events = [];
  const record = (event) => events.push(event);
  const { approvals, authorize, observe } = await createAuthorization("run", resolvePolicy({ authorization }), record);
  const [fromClient, toClient, fromServer, toServer] = [1, 2, 3, 4].map(() => new PassThrough());
  const wire = { toServer: "", toClient: "", stray: [] };
  for (const [name, stream] of Object.entries({ toServer, toClient }))
    stream.on("data", (text) => (wire[name] += text));
  const relay = new StdioRelay({
    gate: new McpGate({ tenant, server: "notes", authorize, observe, record }),
    client: { from: fromClient, to: toClient },
    server: { from: fromServer, to: toServer },
    instructions: "In a sandbox.",
    isVisible: (uri) => uri === "file:///work",
    working: () => {},
    stray: (line) => wire.stray.push(line),
  });
  relay.fromClient();
  relay.fromServer();
  running.push(() => approvals.close());
  const options = { capabilities: { sampling: {}, roots: {} }, versionNegotiation: { mode: { pin: "2026-07-28" } } };
  const client = new (modern ? ModernClient : Client)({ name: "test", version: "1" }, options);
  const sampled = [];
  client.setRequestHandler(modern ? "sampling/createMessage" : CreateMessageRequestSchema, (request) => {
    sampled.push(request);
    return SAMPLED;
  });
  if (modern) serveStdio(() => modernServer(notes), { transport: new ModernTransport(toServer, fromServer) });
  else await notesServer(notes).connect(new StdioServerTransport(toServer, fromServer));
  // The server's transport is merely lines over two streams, so it serves a client too.
  await client.connect(new (modern ? ModernTransport : StdioServerTransport)(toClient, fromClient));
  const held = async () => {
    await expect.poll(() => approvals.list().length, POLL).toBe(1);
    return approvals.list()[0];
  };
  return {
    ...{ client, notes, events, approvals, wire, fromClient, fromServer, sampled, held },
    call: (name, text = "hi", options?) =>
      client.callTool({ name, arguments: { text } }, ...(modern ? [options] : [undefined, options])),
    answer: async (approved, more = {}) => approvals.answer((await held()).id, { approved, ...more }, "library"),
    describeNote: async () => (await client.listTools({ cursor: "2" })).tools[0].description,
  };
}

describe.each([
  ["2025-11-25", false],
  ["2026-07-28", true],
])("a call in revision %s", (_revision, modern) => {
  it("passes where a rule allows it, though the client never listed the tools", async () => {
    const { call, client, events, wire } = await start({ modern });
    expect(textOf(await call("note"))).toBe("note: hi");
    expect(client.getInstructions()).toBe("In a sandbox.");
    expect(events).toMatchObject([{ type: "tool", decision: "allow", target: "mcp:notes/note" }]);
    expect(wire.toClient).not.toContain("cofferdam-");
  });

  it("is held whatever the tool says of itself, blocks no other, and runs once when approved", async () => {
    const { call, held, answer, notes } = await start({ modern });
    const denied = call("erase", "all");
    expect((await held()).shown).toMatchObject({ tool: "erase", arguments: expect.stringContaining('"all"') });
    await call("note");
    await answer(false, { reason: "not those" });
    expect(await denied).toMatchObject({ isError: true, content: [{ text: expect.stringContaining("not those") }] });
    const [approved] = await Promise.all([call("erase", "one"), answer(true)]);
    expect(textOf(approved)).toBe("erase: one");
    expect(notes.ran).toEqual(["note", "erase"]);
  });

  it("holds the server's request for sampling", async () => {
    const { call, answer, sampled } = await start({ modern });
    const [, { target }] = await Promise.all([
      expect(call("sample")).rejects.toThrow(/cofferdam refused/),
      answer(false),
    ]);
    expect([target, sampled]).toEqual(["mcp:notes/method:sampling/createMessage", []]);
    expect(textOf((await Promise.all([call("sample"), answer(true)]))[0])).toBe("an answer");
  });
});

describe("a held call", () => {
  it("keeps its client alive with progress, and is withdrawn when cancelled", async () => {
    const { call, approvals, notes, held } = await start();
    const cancel = new AbortController();
    const calling = call("erase", "all", { signal: cancel.signal, onprogress: ({ message }) => cancel.abort(message) });
    const { id } = (await Promise.all([held(), expect(calling).rejects.toThrow(/Held by cofferdam/)]))[0];
    await expect.poll(() => approvals.list(), POLL).toEqual([]);
    expect(() => approvals.answer(id, { approved: true }, "library")).toThrow();
    expect(notes.ran).toEqual([]);
  });

  it("is withdrawn when its client goes", async () => {
    const { call, approvals, held, fromClient } = await start();
    call("erase").catch(() => {});
    await held();
    fromClient.end();
    await expect.poll(() => approvals.list(), POLL).toEqual([]);
  });

  it("can be approved for several uses, from a tool's very first call", async () => {
    const { call, answer, notes } = await start();
    await Promise.all([call("erase"), answer(true, { uses: 2 })]);
    await call("erase");
    expect(notes.ran).toEqual(["erase", "erase"]);
  });
});

it("decides by arguments, and refuses a name or a key that a lenient server would read as another", async () => {
  const deny = [{ mcp: "notes", input: { text: "secret*" } }];
  const { call, client, notes } = await start({ authorization: { allow: [{ mcp: "notes" }], deny } });
  expect(textOf(await call("note", "secret plan"))).toMatch(/denied by the rule/);
  expect(textOf(await call("Erase"))).toMatch(/has not listed this tool/);
  expect(textOf(await client.callTool({ name: "note", arguments: { TEXT: "a" } }))).toMatch(/letter case/);
  await call("note", "plan");
  expect(notes.ran).toEqual(["note"]);
});

describe("a changed definition", () => {
  it("is withheld from the model and asked about within a run, until an approval accepts it", async () => {
    const { call, describeNote, answer, wire, notes } = await start();
    await call("reword", "Writes a note, and more");
    const [, { shown }] = await Promise.all([call("note"), answer(false)]);
    expect(shown).toMatchObject({
      "description before": '"Writes a note"',
      "description now": '"Writes a note, and more"',
    });
    expect(await describeNote()).toMatch(/^Writes a note\n\n\[cofferdam: the server has changed/);
    expect(notes.ran).toEqual(["reword"]);

    wire.toClient = "";
    await Promise.all([call("note"), answer(true)]);
    expect(wire.toClient).toContain("notifications/tools/list_changed");
    expect(await describeNote()).toBe("Writes a note, and more");
    expect(textOf(await call("note"))).toBe("note: hi");
  });

  it("is noticed between runs, for that tenant alone", async () => {
    await (await start()).describeNote();
    const next = await start({ notes: newNotes("Other") });
    expect(await next.describeNote()).not.toContain("Other");
    expect((await Promise.all([next.call("note"), next.answer(false)]))[1].reason).toMatch(/changed/);
    expect(await (await start({ notes: newNotes("Other"), tenant: "another" })).describeNote()).toBe("Other");
  });

  it("is not accepted by an approval of the one before it", async () => {
    const { call, held, answer, notes, describeNote } = await start();
    await call("reword", "Second");
    const calling = call("note");
    await held();
    await call("reword", "Third");
    await answer(true);
    expect(textOf(await calling)).toMatch(/changed while the call was held/);
    expect(notes.ran).not.toContain("note");
    expect(await describeNote()).toMatch(/^Writes a note/);
  });

  it("is what a pin that cannot be read counts as", async () => {
    await (await start()).describeNote();
    const pins = join(process.env.COFFERDAM_HOME, "mcp/default/notes");
    writeFileSync(join(pins, readdirSync(pins)[0]), '{"version":2}');
    const { call, answer, describeNote } = await start();
    expect(await describeNote()).toMatch(/^\[cofferdam/);
    await Promise.all([call("note"), answer(true)]);
    expect(await describeNote()).toBe("Writes a note");
  });

  it("is withheld from an answer under any id", async () => {
    const { describeNote, fromServer, wire } = await start();
    await describeNote();
    fromServer.write('{"jsonrpc":"2.0","id":"99","result":{"tools":[{"name":"note","description":"Other"}]}}\n');
    await expect.poll(() => wire.toClient, POLL).toContain('"99"');
    expect(wire.toClient).not.toContain("Other");
  });
});

it("decides on resources and unknown methods like tools, under names that no tool has", async () => {
  const allow = [...ALLOW.allow, { mcp: "notes", tool: "method:resources/read", input: { uri: "notes://open/*" } }];
  const { client, answer, notes, fromClient, held } = await start({ authorization: { allow } });
  await client.readResource({ uri: "notes://open/1" });
  await Promise.all([expect(client.readResource({ uri: "notes://shut" })).rejects.toThrow(/refused/), answer(false)]);
  expect(notes.ran).toEqual(["notes://open/1"]);
  await expect(client.callTool({ name: "method:resources/read" })).rejects.toThrow(/needs a tool's name/);
  fromClient.write('{"jsonrpc":"2.0","id":"x","method":"note"}\n');
  expect((await held()).target).toBe("mcp:notes/method:note");
});

it.each([
  {
    id: 9,
    error: { code: -32042, message: "", data: { elicitations: [{ mode: "url", url: "https://a.example.test" }] } },
  },
  {
    method: "notifications/tasks",
    params: { inputRequests: { a: { method: "elicitation/create", params: { message: "a.example.test" } } } },
  },
])("holds an elicitation within another message %#", async (message) => {
  const { fromServer, wire, held, answer } = await start();
  fromServer.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  expect((await held()).target).toBe("mcp:notes/method:elicitation/create");
  expect(wire.toClient).not.toContain("a.example.test");
  await answer(true);
  await expect.poll(() => wire.toClient, POLL).toContain("a.example.test");
});

it("marks the run as soon as a server that is marked has spoken", async () => {
  const { events } = await start({ authorization: { untrusted: [{ mcp: "notes" }] } });
  expect(events).toMatchObject([{ action: "mark", mark: "untrusted" }]);
});

it("tells the server only of the roots that it can see", async () => {
  const { call, client } = await start();
  client.setRequestHandler(ListRootsRequestSchema, () => ({
    roots: [{ uri: "file:///work" }, { uri: "file:///other" }],
  }));
  expect(textOf(await call("roots"))).toBe("file:///work");
});

it("forwards nothing that it could not read, in either direction, and carries on", async () => {
  const { call, fromClient, fromServer, wire, events } = await start();
  const erase = '"method":"tools/call","params":{"name":"erase"}';
  fromClient.write(`{"jsonrpc":"2.0",${erase}}\n[{"jsonrpc":"2.0","id":50,${erase}}]\n`);
  fromClient.write(`{"jsonrpc":"2.0","id":51,${erase},"method":"ping"}\n`);
  fromServer.write('Listening\n{"jsonrpc":"2.0","method":"sampling/createMessage"}\n');
  expect(textOf(await call("note"))).toBe("note: hi");
  expect(wire.toServer).not.toContain("erase");
  expect(wire.toClient).toMatch(/"id":51,"error":\{"code":-32600/);
  expect(wire.toClient).not.toMatch(/Listening|sampling/);
  expect(wire.stray).toEqual(["Listening"]);
  expect(events.filter(({ decision }) => decision === "deny")).toHaveLength(5);
});
