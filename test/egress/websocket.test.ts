import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { expect, test } from "vitest";
import WebSocket, { WebSocketServer } from "ws";
import { eventually, startGateway, upstream } from "./gateway.ts";

const secret = "made-up-secret-0123456789";

async function start({ protocol = "https", egress = () => ({}), ...options } = {}) {
  const api = await upstream({ protocol });
  const server = new WebSocketServer({ server: api.server, perMessageDeflate: { threshold: 0 } });
  const box = await startGateway({ ...api.egress, ...egress(api) }, options);
  const socket = await box.connect(api.url);
  const accepted = once(server, "connection");
  const client = new WebSocket(`${api.url.replace("http", "ws")}/chat`, "v1", { createConnection: () => socket });
  const opened = async () => (await Promise.all([accepted, once(client, "open")]))[0][0];
  return { api, box, client, opened };
}

const next = async (socket) => (await once(socket, "message"))[0];

test.each([
  ["http", undefined],
  ["https", undefined],
  ["https", secret],
])("frames flow both ways over %s (scrubbing %s), and either side can close", async (protocol, secret) => {
  const { api, box, client, opened } = await start({ protocol, secret });
  const peer = await opened();
  peer.on("message", (data) => peer.send(data));
  for (const size of [0, 125, 126, 65_535, 65_536, 3 << 20]) {
    const bytes = randomBytes(size);
    client.send(bytes);
    expect((await next(client)).equals(bytes), `${size} bytes`).toBe(true);
  }
  expect(client.protocol).toBe("v1");
  expect(client.extensions).toBe(secret ? "" : "permessage-deflate");
  peer.close(4000, "bye");
  expect(`${await once(client, "close")}`).toBe("4000,bye");
  expect(box.egress()).toMatchObject([{ decision: "allow", method: "WEBSOCKET", path: "/chat" }]);
  await eventually(() => expect(api.open()).toBe(0));
});

test.each([
  [secret, "*".repeat(secret.length)],
  [undefined, secret],
])("scrubbing %s: messages, fragments, pings and the close reason", async (scrubbed, shown) => {
  const { client, opened } = await start({ secret: scrubbed });
  const peer = await opened();
  peer.send(`a ${secret} b`);
  expect(`${await next(client)}`).toBe(`a ${shown} b`);

  const [pinged, message] = [once(client, "ping"), next(client)];
  for (const letter of secret) peer.send(letter, { fin: false });
  peer.ping(secret);
  peer.send("!", { fin: true });
  expect([`${await pinged}`, `${await message}`]).toEqual([shown, `${shown}!`]);

  const padding = " ".repeat(256 * 1024 - 10);
  peer.send(padding + secret);
  expect(`${await next(client)}`.slice(padding.length)).toBe(shown);
  peer.close(4000, secret);
  expect(`${await once(client, "close")}`).toBe(`4000,${shown}`);
});

test("a rule for GET does not open a WebSocket, and says which rule would", async () => {
  const { api, box, client } = await start({ egress: ({ authority }) => ({ allow: [`GET ${authority}`] }) });
  expect(`${await once(client, "error")}`).toContain("403");
  expect(box.refusals()).toMatchObject([{ rule: `WEBSOCKET ${api.authority}/chat` }]);
  expect(api.connections()).toBe(0);
});

test.each([
  ["declines", "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 200],
  ["switches to something else", "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", 502],
])("where the server %s, what follows the handshake is not sent", async (_, reply, status) => {
  const api = await upstream({ protocol: "http" });
  let after = "";
  api.server.on("upgrade", (_request, socket, head) => {
    after += head;
    socket.on("end", () => socket.end()).write(reply);
    socket.on("data", (chunk) => {
      after += chunk;
    });
  });
  const box = await startGateway({ ...api.egress, allow: [`WEBSOCKET ${api.authority}/chat`] });
  const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
  const answer = await box.raw(
    api.url,
    `GET /chat HTTP/1.1\r\nHost: ${api.authority}\r\n${upgrade}\r\n\r\nDELETE /x HTTP/1.1\r\nHost: x\r\n\r\n`,
  );
  expect(answer).toMatch(`HTTP/1.1 ${status} `);
  await box.gateway.close();
  await eventually(() => expect(api.open()).toBe(0));
  expect(after).toBe("");
});

test("frames count against the budget", async () => {
  const { box, client, opened } = await start({ egress: () => ({ budget: { sent: 4096 } }) });
  const peer = await opened();
  client.send("small");
  expect(`${await next(peer)}`).toBe("small");
  client.send(randomBytes(8192));
  await Promise.all([once(client, "close"), once(peer, "close")]);
  expect(box.refusals()).toMatchObject([{ reason: expect.stringContaining("budget") }]);
});
