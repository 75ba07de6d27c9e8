/** What clients can make the server keep in memory. Beside another, a tenant here may hold 8 MiB. */

import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { Sandbox } from "@e2b/code-interpreter";
import { afterEach, beforeAll, expect, test } from "vitest";
import { jsonFrame, Wire } from "../../src/client/wire/frames.ts";
import { FRAMES } from "../../src/client/wire/routes.ts";
import { Frame } from "../../src/isolation/frames.ts";
import * as api from "./api/support.ts";
import { enveloped, headersOf, output, send, serveE2b, soon } from "./e2b/support.ts";
import { CONTAINER, KEY } from "./harness.ts";

const MIB = 1 << 20;
const NO_ROOM = /no more of the server's memory/;
let server;
let sandbox;
let neighbour;
let ids;

beforeAll(async () => {
  server = await serveE2b({
    capacity: { buffers: "16MiB" },
    tenantsTrustEachOther: true,
    tenants: { default: { ceiling: CONTAINER }, other: { ceiling: CONTAINER } },
  });
  sandbox = await Sandbox.create({ timeoutMs: 900_000 });
  neighbour = await Sandbox.create({ apiKey: await server.key("agent", "other"), timeoutMs: 900_000 });
  ids = { run: sandbox.sandboxId };
  await output(sandbox, "head -c 30000000 /dev/zero > /tmp/large");
});

async function held() {
  const text = await server.metrics.registry.getSingleMetricAsString("cofferdam_buffered_bytes");
  return Number(/"default"} (\S+)/.exec(text)[1]);
}

afterEach(() => soon(held).toBe(0));

const call = (name, input) => api.ask(server.url, KEY, name, { ids, input });
const download = () => send(`${server.url}/files?path=/tmp/large`, { headers: headersOf(sandbox) });

/** Gives the function that makes them all leave. */
async function slowReaders(count) {
  const readers = [];
  while (readers.length < count) readers.push(await download());
  expect(readers.map(({ statusCode }) => statusCode)).toEqual(Array(count).fill(200));
  return () => readers.map((reader) => reader.destroy());
}

test("slow readers use up their tenant's share alone, which can still see and end things, and get it back", async () => {
  const command = await sandbox.commands.run("sleep 600", { background: true });
  await command.disconnect();
  await soon(held).toBe(0);
  const leave = await slowReaders(4);
  const port = { ...headersOf(sandbox), "e2b-sandbox-port": 3000 };
  const refused = [await download(), await send(server.url, { headers: port })];
  expect(refused.map(({ statusCode, headers }) => [statusCode, headers["retry-after"]])).toEqual([
    [429, "5"],
    [429, "5"],
  ]);
  await expect(output(sandbox, "true")).rejects.toThrow(NO_ROOM);
  expect((await call("session")).status).toBe(429);
  expect((await sandbox.runCode("true", { language: "bash" })).error.value).toMatch(NO_ROOM);

  expect(await output(neighbour, "echo served")).toBe("served\n");
  expect([await sandbox.commands.kill(command.pid), (await call("runs")).status]).toEqual([true, 200]);
  leave();
  await soon(held).toBe(0);
  expect(await output(sandbox, "echo served")).toBe("served\n");
});

test("a session's programs count one by one", async () => {
  const { session, frames, reply } = await api.halfOpen(server.url, KEY, ids.run);
  const spawns = [1, 2, 3, 4].map((id) => jsonFrame(Frame.spawn, { argv: ["sleep", "600"] }, id));
  const headers = { "x-api-key": KEY, "content-type": FRAMES };
  const feed = request(`${server.url}/api/v1/runs/${ids.run}/session/${session}`, { method: "POST", headers });
  feed.on("error", () => {}).write(Buffer.concat(spawns));
  let frame;
  do frame = (await frames.next()).value;
  while (frame.type !== Wire.refused);
  expect([frame.id, JSON.parse(frame.payload).code]).toEqual([4, 429]);
  feed.destroy();
  reply.destroy();
});

test("a body counts by its bytes and by its values", async () => {
  const statusOf = async (input) => (await call("authorize", { tool: "", input })).status;
  const statuses = [await statusOf("x".repeat(MIB)), await statusOf("x".repeat(3 * MIB))];
  expect([...statuses, await statusOf(Array(200_000).fill({}))]).toEqual([400, 429, 429]);
});

test("a reply that does not fit is a 507, and a program that is writing one is stopped", async () => {
  const exec = async (script) => (await call("exec", { argv: ["sh", "-c", script] })).status;
  const [text, escaped] = [await exec("yes abc | head -c 1000000"), await exec("head -c 1000000 /dev/zero")];
  expect([text, escaped, await exec("head -c 10000000 /dev/zero; sleep 600")]).toEqual([200, 507, 507]);

  await output(sandbox, "echo small > small; truncate -s 100M large");
  const [small, all] = [await call("diff", { paths: ["small"] }), await call("diff", { binary: false })];
  expect([small.status, all.status]).toEqual([200, 507]);
});

test("input that its client gave up on counts until the command has taken it, or ended", async () => {
  const command = await sandbox.commands.run("sleep 600", { background: true, stdin: true });
  await command.disconnect();
  await expect(
    sandbox.commands.sendStdin(command.pid, "x".repeat(600_000), { requestTimeoutMs: 500 }),
  ).rejects.toThrow();
  await soon(async () => Math.round((await held()) / 1e5)).toBe(6);
  await sandbox.commands.kill(command.pid);
});

test("a kernel counts while it lives, and its output while that waits", async () => {
  const run = (code) => sandbox.runCode(code, { language: "js" });
  expect((await run("'x'.repeat(900_000)")).error).toBeUndefined();
  expect((await run("display({ 'text/plain': 'x'.repeat(4e6) }, { raw: true })")).error.name).toBe("OutputLimit");
  await soon(held).toBe(2 * MIB);
  await sandbox.removeCodeContext("javascript");
});

test("a request that waits behind another holds nothing once its client has left", async () => {
  const headers = { host: "localhost", ...headersOf(sandbox), "content-type": "application/connect+json" };
  const body = enveloped({ process: { cmd: "sleep", args: ["600"] } });
  const lines = Object.entries({ ...headers, "content-length": body.length }).map((pair) => `${pair.join(": ")}\r\n`);
  const start = Buffer.concat([Buffer.from(`POST /process.Process/Start HTTP/1.1\r\n${lines.join("")}\r\n`), body]);
  const socket = connect(new URL(server.url).port, "127.0.0.1");
  socket.write(Buffer.concat([start, start]));
  await once(socket, "data");
  socket.destroy();
  await soon(() => server.auth.open).toBe(0);
});
