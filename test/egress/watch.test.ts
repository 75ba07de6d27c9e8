import { once } from "node:events";
import fc from "fast-check";
import { expect, test } from "vitest";
import WebSocket, { Sender, WebSocketServer } from "ws";
import { readMessages } from "../../src/egress/http/websocket.ts";
import { eventually, received, startGateway, tcpServer, upstream } from "./gateway.ts";

/** Stops whatever holds the word. */
function watcher() {
  const look = (text) => (`${text}`.includes("marked") ? { refused: "it is marked" } : undefined);
  const pieces = [];
  const stream = () => (piece) => pieces.push(`${piece}`) && look(piece);
  return { pieces, watch: { name: look, request: (request) => look(JSON.stringify(request)), stream } };
}

test.each([
  ["query", { path: "/?marked" }],
  ["header", { headers: { "x-note": "marked" } }],
  ["body", { method: "POST", body: "marked" }],
])("a watcher stops a request by its %s", async (_part, options) => {
  const api = await upstream();
  const watched = await startGateway(api.egress, watcher());
  expect((await watched.request(api.url, options)).json().reason).toBe("it is marked");
  expect(JSON.stringify(api.requests)).not.toContain("marked");
  await (await startGateway(api.egress)).request(api.url, options);
  expect(JSON.stringify(api.requests)).toContain("marked");
});

test("it sees the body of a request that is refused anyway, once", async () => {
  const { watch, pieces } = watcher();
  const box = await startGateway({}, { watch });
  const request = await box.open("https://other.example.test", {
    method: "POST",
    headers: { connection: "keep-alive" },
  });
  expect((await once(request.end("marked"), "response"))[0].statusCode).toBe(403);
  await eventually(() => expect(pieces).toEqual(["marked"]));
});

test("it stops a look-up", async () => {
  const box = await startGateway({ allow: ["*.example.test"] }, watcher());
  expect(box.lookUp("plain.example.test")).toMatch(/^198/);
  expect(() => box.lookUp("marked.example.test")).toThrow();
  expect(box.events.at(-1)).toMatchObject({ type: "dns", decision: "deny", reason: "it is marked" });
});

test("it stops relayed bytes", async () => {
  const server = await tcpServer((socket) => socket.pipe(socket));
  const socket = await (await startGateway(server.egress, watcher())).connect(`tcp://${server.authority}`);
  const heard = received(socket);
  socket.write("plain");
  await once(socket, "data");
  socket.write("marked");
  expect(await heard).toBe("plain");
});

test("it stops a WebSocket's message, which compression cannot hide", async () => {
  const api = await upstream();
  const heard = [];
  new WebSocketServer({ server: api.server, perMessageDeflate: true }).on("connection", (peer) => {
    peer.on("message", (data) => peer.send(`${heard.push(`${data}`)}`)).on("error", () => {});
  });
  const socket = await (await startGateway(api.egress, watcher())).connect(api.url);
  const client = new WebSocket(api.url, { createConnection: () => socket, perMessageDeflate: { threshold: 0 } });
  await once(client, "open");
  client.send("plain");
  await once(client, "message");
  client.on("error", () => {}).send("marked".repeat(100));
  await once(socket, "close");
  expect(heard).toEqual(["plain"]);
});

test("frames are unmasked however they are split", () => {
  const payload = fc.oneof(fc.uint8Array({ maxLength: 300 }), fc.constant(new Uint8Array(70_000).fill(7)));
  const property = fc.property(
    fc.array(fc.tuple(payload, fc.boolean()), { maxLength: 4 }),
    fc.integer({ min: 1, max: 5000 }),
    (frames, step) => {
      const wire = Buffer.concat(
        frames.flatMap(([bytes, mask]) => Sender.frame(Buffer.from(bytes), { fin: true, opcode: 2, mask })),
      );
      const seen = [];
      const feed = readMessages((piece) => seen.push(piece));
      for (let at = 0; at < wire.length; at += step) feed(wire.subarray(at, at + step));
      return Buffer.concat(seen).equals(Buffer.concat(frames.map(([bytes]) => bytes)));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 60 });
});
