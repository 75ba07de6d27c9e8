import { once } from "node:events";
import { Sandbox } from "e2b";
import { beforeAll, describe, expect, test, vi } from "vitest";
import WebSocket from "ws";
import { CONTAINER } from "../harness.ts";
import { raw, serveE2b } from "./support.ts";

let server;
let sandbox;
let other;

beforeAll(async () => {
  server = await serveE2b({
    tenants: { default: { ceiling: CONTAINER } },
    templates: { base: { policy: { isolation: process.env.E2B_TEST_TIER ?? "container" } }, plain: {} },
  });
  sandbox = await Sandbox.create({ timeoutMs: 900_000 });
  other = await Sandbox.create("plain", { timeoutMs: 900_000 });
});

describe("ports", () => {
  const SERVER = `
    const server = require("http").createServer(async (request, response) => {
      const body = await require("stream/consumers").text(request);
      response.setHeader("content-type", "text/html").setHeader("set-cookie", "a=b; Domain=localhost; Path=/");
      response.setHeader("clear-site-data", '"*"').setHeader("content-security-policy", "default-src *");
      response.end(JSON.stringify({ url: request.url, headers: request.headers, body }));
    });
    server.on("upgrade", ({ headers }, socket) => {
      const key = headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
      const accept = require("crypto").createHash("sha1").update(key).digest("base64");
      socket.write("HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: upgrade\\r\\nSec-WebSocket-Accept: " + accept + "\\r\\n\\r\\n");
      socket.once("data", (frame) => socket.write(Buffer.from([0x81, 1, frame[6] ^ frame[2]]))).on("error", () => {});
    });
    server.listen(3000, () => console.log("up"));`;
  let listener;
  const routed = (port = 3000) => ({ "e2b-sandbox-id": sandbox.sandboxId, "e2b-sandbox-port": port });
  const token = () => ({ "e2b-traffic-access-token": sandbox.trafficAccessToken });

  beforeAll(async () => {
    await sandbox.files.write("server.cjs", SERVER);
    listener = await sandbox.commands.run(`${process.execPath} server.cjs`, { background: true, timeoutMs: 0 });
    await vi.waitUntil(() => listener.stdout, 30_000);
    return () => listener.kill();
  });

  test("under the server's origin, a page gets none of its privileges or secrets", async () => {
    const secrets = { cookie: "session=1", "x-api-key": server.e2b.apiKey };
    const options = { method: "POST", body: "sent", headers: { ...routed(), ...token(), ...secrets } };
    const { text, headers } = await raw(`${server.url}/v2/sandboxes?a=1`, options);
    expect(JSON.parse(text)).toMatchObject({ url: "/v2/sandboxes?a=1", body: "sent" });
    expect(Object.keys(JSON.parse(text).headers).sort()).toEqual(["connection", "content-length", "host"]);
    expect(headers["content-security-policy"]).toMatch(/^sandbox;/);
    expect([headers["set-cookie"], headers["clear-site-data"]]).toEqual([undefined, undefined]);
  });

  test("under its own name it is a site of its own, with the token as a password", async () => {
    const host = sandbox.getHost(3000);
    expect(host).toBe(`3000-${sandbox.sandboxId}.localhost:${new URL(server.url).port}`);
    const refused = await raw(server.url, { headers: { host } });
    expect([refused.status, refused.headers["www-authenticate"]]).toEqual([401, expect.stringMatching(/^Basic/)]);
    const { text, headers } = await raw(`${server.url}/healthz`, {
      headers: { host, cookie: "a=b" },
      auth: `:${sandbox.trafficAccessToken}`,
    });
    expect(JSON.parse(text).headers).toEqual({ host, cookie: "a=b", connection: "close" });
    expect(headers["set-cookie"]).toEqual(["a=b; Path=/"]);
  });

  test("a program gets its own logins, and never a key of the server's", async () => {
    const seen = async (secret) => {
      const headers = {
        host: sandbox.getHost(3000),
        ...token(),
        authorization: `Bearer ${secret}`,
        "x-api-key": secret,
      };
      return (await raw(server.url, { headers })).text.split(secret).length - 1;
    };
    expect([await seen("the-programs-own"), await seen(server.e2b.apiKey)]).toEqual([2, 0]);
  });

  test("a WebSocket goes both ways, and needs the token too", async () => {
    const socket = new WebSocket(server.url, { headers: { ...routed(), ...token() } });
    await once(socket, "open");
    socket.send("x");
    expect(`${(await once(socket, "message"))[0]}`).toBe("x");
    socket.terminate();
    await expect(once(new WebSocket(server.url, { headers: routed() }), "open")).rejects.toThrow("401");
  });

  test("an offer of h2c is declined, and the body still arrives", async () => {
    const headers = { ...routed(), ...token(), connection: "upgrade", upgrade: "h2c" };
    expect(JSON.parse((await raw(server.url, { method: "POST", body: "sent", headers })).text).body).toBe("sent");
  });

  test("a closed port is a 502, and another sandbox's token a 401", async () => {
    expect((await raw(server.url, { headers: { ...routed(3001), ...token() } })).status).toBe(502);
    const headers = { ...routed(), "e2b-traffic-access-token": other.trafficAccessToken };
    expect((await raw(server.url, { headers })).status).toBe(401);
  });
});
