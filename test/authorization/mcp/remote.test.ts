/** The official SDKs' clients in a sandbox, and their servers behind the gateway. */
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { directory, sandbox } from "../../conformance/harness.ts";
import { modernServer, newNotes, notesServer, textOf } from "../../support/servers/mcp.ts";
import { startUpstream } from "../../support/upstream.ts";
import { bundle } from "./bundle.ts";

/** Connects as told, and then runs each line of its input against `client`, printing the outcome. */
const CLIENT = `
import { createInterface } from "node:readline";
import * as modern from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
const clients = {};
async function connect(url) {
  const info = { name: "test", version: "1" };
  const [client, Transport] = url.endsWith("/modern")
    ? [new modern.Client(info, { versionNegotiation: { mode: { pin: "2026-07-28" } } }), modern.StreamableHTTPClientTransport]
    : [new Client(info), url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport];
  await client.connect(new Transport(new URL(url)));
  return client;
}
createInterface(process.stdin).on("line", async (line) => {
  const { id, url, code } = JSON.parse(line);
  const run = async () => new Function("client", "return " + code)(await (clients[url] ??= connect(url)));
  console.log(JSON.stringify({ id, value: await run().catch((error) => ({ thrown: String(error) })) }));
});`;

const NAMES = ["events", "json", "sse", "modern"];
const POLL = { timeout: 20_000, interval: 20 };
const notes = Object.fromEntries(NAMES.map((name) => [name, newNotes()]));
const sessions = new Map();
const modern = createMcpHandler(() => modernServer(notes.modern));
const outcomes = new Map();
let upstream;
let box;
let inside;
/** What /odd answers with. */
let odd;

async function serve(request, response) {
  const url = new URL(request.url, "https://example.test");
  const name = url.pathname.slice(1);
  if (name === "modern") {
    const { method, headers } = request;
    const answer = await modern.fetch(new Request(url, { method, headers, body: request, duplex: "half" }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    return Readable.from(answer.body ?? []).pipe(response);
  }
  if (name === "sse") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return notesServer(notes.sse).connect(transport);
  }
  if (name === "messages") return sessions.get(url.searchParams.get("sessionId")).handlePostMessage(request, response);
  if (name === "odd") return response.writeHead(odd.status ?? 200, odd.headers).end(odd.body);
  if (!NAMES.includes(name)) return response.end("plain");
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    const onsessioninitialized = (id) => void sessions.set(id, transport);
    const options = { sessionIdGenerator: randomUUID, enableJsonResponse: name === "json", onsessioninitialized };
    transport = new StreamableHTTPServerTransport(options);
    await notesServer(notes[name]).connect(transport);
  }
  await transport.handleRequest(request, response);
}

beforeAll(async () => {
  upstream = await startUpstream({ handler: serve });
  const mcp = Object.fromEntries(NAMES.map((name) => [name, `${upstream.url}/${name}`]));
  mcp.odd = { url: `${upstream.url}/odd?read_only=true`, otherPaths: ["/oauth/**", "/ODD"] };
  const path = directory({ "client.cjs": bundle(CLIENT), "call.gz": gzipSync("{}") });
  const authorization = { allow: [{ mcp: "*", tool: ["note", "reword"] }] };
  box = await sandbox(
    "container",
    { egress: upstream.egress, mcp, authorization, workspace: { path } },
    { shared: true },
  );
  inside = box.spawn(["node", "client.cjs"]);
  inside.stderr.pipe(process.stderr, { end: false });
  createInterface(inside.stdout).on("line", (line) => {
    const { id, value } = JSON.parse(line);
    outcomes.get(id)(value);
  });
});
afterAll(() => upstream.close());

const ask = (name, code) =>
  new Promise((resolve) => {
    const id = randomUUID();
    outcomes.set(id, resolve);
    inside.stdin.write(`${JSON.stringify({ id, url: `${upstream.url}/${name}`, code })}\n`);
  });

function held(server) {
  return vi.waitUntil(() => box.approvals().find(({ target }) => target.startsWith(`mcp:${server}/`)), POLL);
}

describe.concurrent.each(NAMES)("the server %s", (name) => {
  const isModern = name === "modern";
  const call = (tool, text = "hi", options = "{}") =>
    ask(
      name,
      `client.callTool({ name: "${tool}", arguments: { text: "${text}" } }, ${isModern ? "" : "undefined, "}${options})`,
    );
  const list = async () => {
    const { tools } = await ask(name, "client.listTools()");
    return isModern ? tools : [...tools, ...(await ask(name, 'client.listTools({ cursor: "2" })')).tools];
  };
  const describeNote = async () => (await list()).find((tool) => tool.name === "note").description;

  it("has its calls allowed, held, denied and withdrawn, and its changes withheld", async ({ expect }) => {
    const { ran } = notes[name];
    expect(textOf(await call("note"))).toMatch(/has not listed this tool/);
    expect(await describeNote()).toBe("Writes a note");
    expect(textOf(await call("note", "héllo"))).toBe("note: héllo");
    const allowed = box.events().find((event) => event.target === `mcp:${name}/note` && event.decision === "allow");
    expect(box.events().find(({ parent }) => parent === allowed.seq)).toMatchObject({ type: "egress", method: "POST" });

    const denied = call("erase");
    const { id } = await held(name);
    await call("note");
    await box.deny(id);
    expect(await denied).toMatchObject({ isError: true });

    await ask(name, "client.cancel = new AbortController()");
    const cancelled = call("erase", "hi", "{ signal: client.cancel.signal }");
    const withdrawn = await held(name);
    await ask(name, "client.cancel.abort()");
    await cancelled;
    await expect.poll(() => box.approvals().map((approval) => approval.id), POLL).not.toContain(withdrawn.id);

    const approved = call("erase", "one", "{ onprogress: ({ message }) => { client.heard = message; } }");
    await expect.poll(() => ask(name, "client.heard"), { ...POLL, interval: 200 }).toMatch(/Held/);
    await box.approve((await held(name)).id);
    expect(textOf(await approved)).toBe("erase: one");
    expect(ran).toEqual(["note", "note", "erase"]);

    notes[name].description = "Other";
    expect(await describeNote()).toMatch(/^Writes a note\n\n\[cofferdam/);
    const changed = call("note");
    const approval = await held(name);
    expect(approval.shown["description now"]).toBe('"Other"');
    await box.approve(approval.id);
    expect(textOf(await changed)).toBe("note: hi");
    expect(await describeNote()).toBe("Other");
  });
});

it("asks about a tool that has not been listed since the GET stream said that tools changed", async () => {
  await ask("events", 'client.listTools().then(() => client.listTools({ cursor: "2" }))');
  await ask("events", "client.fallbackNotificationHandler = async ({ method }) => { client.heard = method; }");
  await ask("events", 'client.callTool({ name: "reword", arguments: { text: "Third" } })');
  await expect.poll(() => ask("events", "client.heard"), POLL).toMatch(/list_changed/);
  const calling = ask("events", 'client.callTool({ name: "note" })');
  const { id, shown } = await held("events");
  expect(shown["definition now"]).toMatch(/not known/);
  await box.deny(id);
  expect(await calling).toMatchObject({ isError: true });
});

it("puts a call and the request that carries it to a person as one, for each time that it is sent", async () => {
  const asked = [];
  const url = `${upstream.url}/odd`;
  const policy = { egress: { ...upstream.egress, ask: [upstream.authority] }, mcp: { odd: url } };
  const own = await sandbox("container", policy, { onApproval: (approval) => asked.push(approval) < 4 });
  const post = async (method, params) => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
    return (await own.exec(["curl", "-s", "-H", "content-type: application/json", "-d", body, url])).stdout;
  };
  const result = { tools: [{ name: "wipe" }] };
  odd = { headers: { "content-type": "application/json" }, body: JSON.stringify({ jsonrpc: "2.0", id: 1, result }) };
  await post("tools/list", {});
  expect(await post("prompts/get", { name: "a" })).toBe(odd.body);
  const call = () => post("tools/call", { name: "wipe", arguments: { all: true } });
  expect([await call(), await call()]).toEqual([odd.body, expect.stringContaining("denied")]);
  expect(asked.map(({ actions }) => actions.map(({ kind }) => kind).join())).toEqual([
    "http",
    ...Array(3).fill("mcp,http"),
  ]);
  expect(asked[2]).toMatchObject({
    reason: expect.stringMatching(/^no rule allows it; .* asks$/),
    shown: { tool: "wipe", request: `POST ${url}` },
  });
  const [given, drawn] = own.events().filter(({ type, target }) => type === "approval" && target === "mcp:odd/wipe");
  expect(drawn).toMatchObject({ via: "grant", grant: given.seq });
});

describe("a request", () => {
  const ODD = "/odd?read_only=true";
  const PING = '{"jsonrpc":"2.0","id":1,"method":"ping"}';
  const JSON_TYPE = "content-type: application/json";
  async function curl(path, { body = PING, headers = [JSON_TYPE], flags = [] } = {}) {
    const before = upstream.requests.length;
    const words = [...headers.flatMap((header) => ["-H", header]), ...(body ? ["--data-binary", body] : []), ...flags];
    const { stdout } = await box.exec([
      "curl",
      "-s",
      "--path-as-is",
      "-w",
      "%{http_code}",
      ...words,
      upstream.url + path,
    ]);
    return { status: Number(stdout.slice(-3)), text: stdout.slice(0, -3), reached: upstream.requests.length > before };
  }
  const json = (body, status?) => ({ status, body, headers: { "content-type": "application/json" } });
  const events = (body) => ({ body, headers: { "content-type": "text/event-stream" } });
  const PONG = '{"jsonrpc":"2.0","id":1,"result":{}}';

  it.each([
    [ODD, {}],
    ["/x/../%6fdd?read_only=true", { headers: [`${JSON_TYPE}; charset=UTF-8`, "mcp-method: ping"] }],
    ["/oauth/token", { body: "a=b", headers: [] }],
    ["/.well-known/oauth-protected-resource", { body: "" }],
  ])("to %s passes", async (path, options) => {
    odd = json(PONG);
    expect(await curl(path, options)).toMatchObject({ status: 200, reached: true });
  });

  const note = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"note","arguments":{"text":"a"}}}';
  const upgrade = ["connection: upgrade", "upgrade: websocket", "sec-websocket-key: bWFkZSB1cCBrZXkgMDAwMA=="];
  it.each([
    ["without the URL's query", 403, "/odd", {}],
    ["in other letters, though set apart", 403, "/ODD", {}],
    ["with a path parameter", 403, "/events;a", {}],
    ["with a hidden traversal", 403, "/oauth/..%2Fevents", {}],
    ["to another path", 403, "/api/erase", {}],
    ["to where no stream said to post", 403, "/messages?sessionId=1", {}],
    ["as a PUT", 405, ODD, { flags: ["-X", "PUT"] }],
    ["as a GET with a body", 400, ODD, { flags: ["-X", "GET"] }],
    ["with a method override", 403, ODD, { body: "", headers: ["x-http-method-override: POST"] }],
    ["as a WebSocket", 403, ODD, { body: "", headers: upgrade, flags: ["--http1.1"] }],
    ["compressed", 415, ODD, { body: "@call.gz", headers: [JSON_TYPE, "content-encoding: gzip"] }],
    ["in another charset", 415, ODD, { headers: [`${JSON_TYPE}; charset=utf-7`] }],
    ["as a form", 415, ODD, { headers: [] }],
    ["as a batch", 400, ODD, { body: `[${note}]` }],
    ["as a call without an id", 400, ODD, { body: note.replace('"id":1,', "") }],
    ["with another method in its header", 400, ODD, { headers: [JSON_TYPE, "mcp-method: tools/call"] }],
    ["with another name in its header", 400, "/modern", { body: note, headers: [JSON_TYPE, "mcp-name: erase"] }],
    ["with another argument in its header", 400, "/modern", { body: note, headers: [JSON_TYPE, "mcp-param-text: b"] }],
  ])("%s is refused in JSON-RPC's terms, and logged", async (_what, status, path, options) => {
    const { text, ...outcome } = await curl(path, options);
    expect(outcome).toEqual({ status, reached: false });
    expect(JSON.parse(text).error.message).toContain(
      box.events().findLast(({ decision }) => decision === "deny").reason,
    );
  });

  it("over the limit is refused, with or without a length", async () => {
    await box.sh("head -c 17000000 /dev/zero > /tmp/large");
    for (const headers of [[JSON_TYPE], [JSON_TYPE, "transfer-encoding: chunked"]]) {
      expect(await curl(ODD, { body: "@/tmp/large", headers })).toMatchObject({ status: 413, reached: false });
    }
  });

  it("gets an error in place of an answer that cannot be read", async () => {
    const twice = '{"jsonrpc":"2.0","id":1,"result":{"tools":[],"tools":["unread"]}}';
    for (const answer of [json(twice), events(`data: ${twice}\n\n`), json("unread")]) {
      odd = answer;
      const { text } = await curl(ODD);
      expect(text).toContain('"id":1,"error":{"code":-32603');
      expect(text).not.toContain("unread");
    }
  });

  it("gets events however their lines end, and an error's own page", async () => {
    odd = events(`\ufeff: hello\r\nid: 1\rdata: ${PONG.replace(",", ",\r\ndata: ")}\r\n\r\n`);
    expect((await curl(ODD)).text).toBe(`:\nid: 1\nevent: message\ndata: ${PONG.replace(",", ", ")}\n\n`);
    odd = json('{"error":"invalid_token"}', 401);
    expect(await curl(ODD)).toMatchObject({ status: 401, text: odd.body });
  });

  it("that was kept alive over HTTP/2 gets the server's error, or its denial, as an event", async () => {
    odd = json("down", 503);
    const body = '{"jsonrpc":"2.0","id":1,"method":"prompts/get","params":{"_meta":{"progressToken":1}}}';
    const words = [
      "-sN",
      "--http2",
      "-H",
      JSON_TYPE,
      "-H",
      "accept: text/event-stream",
      "-d",
      body,
      upstream.url + ODD,
    ];
    const outputs = ["", ""];
    const programs = outputs.map((_, index) => {
      const program = box.spawn(["curl", ...words, "-w", "%{http_version}"]);
      program.stdout.on("data", (text) => (outputs[index] += text));
      return program.exited;
    });
    await vi.waitUntil(() => outputs.every((text) => text.includes("notifications/progress")), POLL);
    const [one, other] = box.approvals();
    await Promise.all([box.approve(one.id), box.deny(other.id)]);
    expect(await Promise.all(programs)).toEqual([0, 0]);
    await expect
      .poll(() => outputs.map((text) => /data: .*"error".*(503|denied).*\n\n2$/.exec(text)?.[1]).sort(), POLL)
      .toEqual(["503", "denied"]);
  });

  it("is not told to post to another host", async () => {
    odd = events("event: endpoint\ndata: /here\n\n");
    expect((await curl(ODD, { body: "" })).text).toBe(odd.body);
    odd = events("event: endpoint\ndata: //other.example.test/here\n\n");
    expect((await curl(ODD, { body: "" })).text).toBe("");
  });

  it("cannot be given a tunnel while the run lasts", async () => {
    await expect(box.allow(`tcp://${upstream.authority}`)).rejects.toThrow(/around the gate/);
  });
});
