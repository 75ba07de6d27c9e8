import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually, received, startGateway, tcpServer, upstream } from "./gateway.ts";

const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

test("bytes pass unchanged to a slow reader, and a half-close is passed on", async () => {
  const server = await tcpServer(async (socket) => {
    socket.write("greeting");
    const chunks = await socket.iterator({ destroyOnReturn: false });
    socket.end(await buffer(chunks));
  });
  const box = await startGateway(server.egress);
  const socket = await box.connect(`http://${server.authority}`);
  expect(`${await once(socket, "data")}`).toBe("greeting");
  const bytes = randomBytes(24 << 20);
  socket.pause().end(bytes);
  const chunks = [];
  for await (const chunk of socket) if (chunks.push(chunk) % 40 === 0) await sleep(10);
  expect(digest(Buffer.concat(chunks))).toBe(digest(bytes));
  expect(box.egress()).toMatchObject([{ decision: "allow", target: server.authority, protocol: "tcp" }]);
});

test("a client may go on sending after the server has finished", async () => {
  const outcome = {};
  const server = await tcpServer((socket) => {
    outcome.received = buffer(socket.end("done"));
  });
  const socket = await (await startGateway(server.egress)).connect(`http://${server.authority}`, {
    allowHalfOpen: true,
  });
  await once(socket.resume(), "end");
  const bytes = randomBytes(8 << 20);
  socket.end(bytes);
  expect(digest(await outcome.received)).toBe(digest(bytes));
});

test("a reset is passed on as a reset", async () => {
  const server = await tcpServer((socket) => socket.once("data", () => socket.resetAndDestroy()));
  const socket = await (await startGateway(server.egress)).connect(`http://${server.authority}`);
  socket.resume().write("x");
  expect(await once(socket, "error")).toMatchObject([{ code: "ECONNRESET" }]);
});

test("a client that pins certificates is told of the rule that it needs, and then meets the real server", async () => {
  const api = await upstream();
  const box = await startGateway(api.egress);
  expect((await box.curl(api.url, "--cacert", api.caFile)).code).toBe(60);
  await eventually(() => expect(box.refusals()).toMatchObject([{ rule: `tcp://${api.authority}` }]));
  await box.gateway.allow(box.refusals()[0].rule);
  expect((await box.curl(api.url, "--cacert", api.caFile)).stdout).toBe("ok");
});

test.each([
  ["SSH", "SSH-2.0-OpenSSH_9.2\r\n"],
  ["PostgreSQL", "\0\0\0\x08\x04\xd2\x16\x2f"],
  ["Redis", "*1\r\n$4\r\nPING\r\n"],
  ["a line of text", "hello there\n"],
  ["a client that waits for a greeting", ""],
])("%s under a rule for HTTP is refused, naming the tcp:// rule", async (_, opening) => {
  const server = await tcpServer((socket) => socket.end("reached"));
  const box = await startGateway({ ...server.egress, allow: [server.authority] }, { caps: { connectTime: 1500 } });
  const rule = `tcp://${server.authority}`;
  expect(await box.raw(`http://${server.authority}`, opening)).toContain(`cofferdam allow run1 ${rule}`);
  expect(box.egress()).toMatchObject([{ decision: "deny", rule }]);
  expect(server.connections()).toBe(0);
  await box.gateway.allow(rule);
  expect(await box.raw(`http://${server.authority}`, "")).toBe("reached");
});

test("a refused connection that says nothing is still logged", async () => {
  const box = await startGateway({});
  (await box.connect("http://denied.test:8080")).destroy();
  await eventually(() => expect(box.egress()).toMatchObject([{ decision: "deny", target: "denied.test:8080" }]));
});

test("a bare address is refused at once, also that of an allowed name", async () => {
  const server = await tcpServer((socket) => socket.end("reached"));
  const box = await startGateway(server.egress);
  expect(await box.raw(`http://127.0.0.1:${server.port}`, "").catch(() => "")).toBe("");
  expect(box.events).toMatchObject([{ type: "egress", decision: "deny", target: `127.0.0.1:${server.port}` }]);
  expect(server.connections()).toBe(0);
});

test("a deny rule beats a tcp:// rule, and no rule is offered against it", async () => {
  const server = await tcpServer((socket) => socket.end("reached"));
  const box = await startGateway({ ...server.egress, deny: ["*.example.test"] });
  expect(await box.raw(`http://${server.authority}`, "\0")).toContain("denied by the rule *.example.test");
  expect(box.refusals()).toMatchObject([{ rule: undefined }]);
});

test("a terminator serves the connection, and dials within the budget", async () => {
  const server = await tcpServer((socket) => socket.pipe(socket));
  const terminator = () => async (client, dial) => {
    const upstream = await dial();
    upstream.on("close", () => client.destroy()).write("own words, ");
    client.pipe(upstream).pipe(client);
  };
  const box = await startGateway({ ...server.egress, budget: { sent: 100 } }, { credentials: { terminator } });
  const socket = await box.connect(`http://${server.authority}`);
  const answer = received(socket);
  await once(socket, "data");
  socket.write("x".repeat(100));
  expect(await answer).toBe("own words, ");
  expect(box.refusals()).toMatchObject([{ reason: expect.stringContaining("budget") }]);
});
