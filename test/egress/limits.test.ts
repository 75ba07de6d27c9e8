import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { eventually, received, startGateway, tcpServer, upstream } from "./gateway.ts";

const [SEED, RUNS] = [1, 1000];

describe("budgets", () => {
  test("requests and tunnels count, and refusals do not", async () => {
    const [api, server] = [await upstream(), await tcpServer((socket) => socket.end("reached"))];
    const allow = [api.authority, ...server.egress.allow];
    const pin = { "*.example.test": "127.0.0.1" };
    const box = await startGateway({ ...api.egress, allow, pin, budget: { requests: 2 } });
    await box.request("https://denied.test");
    expect((await box.request(api.url)).status).toBe(200);
    expect(await box.raw(`http://${server.authority}`, "")).toBe("reached");
    expect((await box.request(api.url)).json().fix).toContain("egress.budget.requests");
    expect(await box.raw(`http://${server.authority}`, "")).toContain("budget of 2 requests");
    expect([api.requests.length, server.connections()]).toEqual([1, 1]);
    expect(box.events.filter(({ type }) => type === "limit")).toMatchObject([{ target: "egress.budget.requests" }]);
  });

  test("a body that is known not to fit is refused unsent; paths and headers count, downloads do not", async () => {
    const api = await upstream({ handler: (_, response) => response.end("x".repeat(100_000)) });
    const box = await startGateway({ ...api.egress, budget: { sent: "2KiB" } });
    const long = "x".repeat(2048);
    for (const options of [{ method: "PUT", body: long }, { path: `/?${long}` }, { headers: { long } }]) {
      expect((await box.request(api.url, options)).status).toBe(403);
    }
    expect(api.connections()).toBe(0);
    for (const _ of [1, 2]) expect((await box.request(api.url, { method: "PUT", body: "small" })).status).toBe(200);
  });

  test("uploads of unknown length, side by side, never overdraw it", async () => {
    const api = await upstream();
    const box = await startGateway({ ...api.egress, budget: { sent: "300KiB" } });
    const options = { method: "PUT", headers: { "transfer-encoding": "chunked" }, body: "x".repeat(1 << 20) };
    const responses = await Promise.all([1, 2, 3].map(() => box.request(api.url, options)));
    expect(responses.map(({ status }) => status)).toEqual([403, 403, 403]);
    expect(api.requests.reduce((sum, { body }) => sum + body.length, 0)).toBeLessThanOrEqual(300 * 1024);
  });

  test("a tunnel is cut when it is spent", async () => {
    let size = 0;
    const server = await tcpServer((socket) =>
      socket
        .on("end", () => socket.end())
        .on("data", (chunk) => {
          size += chunk.length;
        }),
    );
    const box = await startGateway({ ...server.egress, budget: { sent: "200KiB" } });
    await box.raw(`http://${server.authority}`, "x".repeat(1 << 20));
    await eventually(() => expect(server.open()).toBe(0));
    expect(size).toBeLessThanOrEqual(200 * 1024);
    expect(box.refusals()).toMatchObject([{ reason: expect.stringContaining("budget of 200KiB sent") }]);
  });
});

describe("caps", () => {
  test("on the size and number of headers", async () => {
    const api = await upstream();
    const box = await startGateway(api.egress);
    const many = (count) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`x-${at}`, "1"]));
    expect((await box.request(api.url, { headers: { long: "x".repeat(66_000) } })).status).toBe(431);
    expect((await box.request(api.url, { headers: many(300) })).status).toBe(431);
    expect((await box.request(api.url, { headers: many(200) })).status).toBe(200);
  });

  test("on connections, which leaves another run its own", async () => {
    const api = await upstream({ protocol: "http" });
    const [full, other] = await Promise.all([1, 2].map(() => startGateway(api.egress, { caps: { connections: 3 } })));
    const held = [await full.connect(api.url), await full.connect(api.url), await full.connect(api.url)];
    await expect(full.request(api.url)).rejects.toThrow();
    expect(full.refusals()).toMatchObject([{ reason: "the run has 3 connections open" }]);
    expect((await other.request(api.url)).text).toBe("ok");
    held[0].destroy();
    await eventually(async () => expect((await full.request(api.url)).text).toBe("ok"));
  });

  test("on requests in flight, which a client that leaves gives back", async () => {
    const api = await upstream({ protocol: "http", handler: (request, res) => request.url === "/" && res.end("ok") });
    const box = await startGateway(api.egress, { caps: { requestsInFlight: 4 } });
    const socket = await box.connect(api.url);
    socket.write(`GET /wait HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`.repeat(10));
    await eventually(() => expect(api.requests).toHaveLength(4));
    expect((await box.request(api.url)).status).toBe(429);
    socket.destroy();
    await eventually(() => expect(api.open()).toBe(0));
    const responses = await Promise.all([1, 2, 3, 4].map(() => box.request(api.url)));
    expect(responses.map(({ text }) => text)).toEqual(["ok", "ok", "ok", "ok"]);
  });

  test("on pipelined requests", async () => {
    const api = await upstream({ protocol: "http" });
    const box = await startGateway(api.egress, { caps: { requestsPerConnection: 5 } });
    const socket = await box.connect(api.url);
    const answer = received(socket);
    const send = (count) => socket.write(`GET / HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`.repeat(count));
    send(5);
    await eventually(() => expect(api.requests).toHaveLength(5));
    expect(box.refusals()).toEqual([]);
    send(1000);
    await answer;
    expect(box.refusals()).toMatchObject([{ reason: "it has over 5 requests pipelined" }]);
    expect(api.requests.length).toBeLessThanOrEqual(10);
  });

  test("on idle time: in a head, between requests, in a response, in HTTP/2 and in a tunnel", async () => {
    const api = await upstream({ handler: (request, response) => request.url === "/" && response.end("ok") });
    const server = await tcpServer((socket) => socket.resume());
    const egress = { allow: [api.authority, ...server.egress.allow], pin: { "*.example.test": "127.0.0.1" } };
    const box = await startGateway({ ...api.egress, ...egress }, { caps: { idleTime: 2500, unusedTime: 1500 } });
    expect((await box.request(api.url)).text).toBe("ok");
    const socket = await box.connect(api.url, { ALPNProtocols: ["h2"] });
    const session = http2.connect(api.url, { createConnection: () => socket }).on("error", () => {});
    const [head, kept, stalled] = await Promise.all([
      box.raw(api.url, "GET / HTTP/1.1\r\nHost"),
      box.raw(api.url, `GET / HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`),
      box.raw(api.url, `GET /wait HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`),
      box.raw(`http://${server.authority}`, ""),
      once(session, "close"),
    ]);
    expect([head, kept.slice(-2), stalled]).toEqual(["", "ok", ""]);
    await eventually(() => expect(server.open()).toBe(0));
  });
});

describe("back-pressure", () => {
  const CHUNK = Buffer.alloc(1 << 20);
  const TOTAL = 256;

  /** Writes until the stream has taken nothing for a while, and gives the mebibytes that it took. */
  async function pour(stream) {
    for (let count = 0; count < TOTAL; count++) {
      const written = new Promise((resolve) => stream.write(CHUNK, () => resolve(true)));
      if (!(await Promise.race([written, sleep(500)]))) return count;
    }
    return TOTAL;
  }

  test.each([
    ["http/1.1", "https", undefined],
    ["http/1.1", "https", "made-up-secret-0123"],
    ["h2", "https", undefined],
    ["h2", "h2", undefined],
  ])(
    "an %s client and an %s server that do not read stop each other (scrubbing %s)",
    async (alpn, protocol, secret) => {
      const poured = [];
      const api = await upstream({ protocol, handler: (_, response) => poured.push(pour(response)) });
      const box = await startGateway(api.egress, { secret });
      const socket = alpn === "h2" && (await box.connect(api.url, { ALPNProtocols: [alpn] }));
      const request = socket
        ? http2
            .connect(api.url, { createConnection: () => socket })
            .on("error", () => {})
            .request({ ":method": "PUT" })
        : await box.open(api.url, { method: "PUT" });
      request.on("error", () => {}).on("response", (response) => response.on?.("error", () => {}));
      request.write("first");
      await eventually(() => expect(poured).toHaveLength(1));
      expect(await pour(request)).toBeLessThan(TOTAL / 2);
      expect(await poured[0]).toBeLessThan(TOTAL / 2);
    },
  );

  test("so do the two ends of a tunnel", async () => {
    const poured = [];
    const server = await tcpServer((socket) => poured.push(pour(socket)));
    const socket = await (await startGateway(server.egress)).connect(`http://${server.authority}`);
    await eventually(() => expect(poured).toHaveLength(1));
    expect(await pour(socket)).toBeLessThan(TOTAL / 2);
    expect(await poured[0]).toBeLessThan(TOTAL / 2);
  });
});

test("closing cuts every connection, and nothing is served afterwards", async () => {
  const api = await upstream({ protocol: "h2", handler: (_, response) => response.write("part") });
  const box = await startGateway(api.egress);
  const port = await box.door(api.authority);
  const clients = ["--http1.1", "--http2"].map((version) => box.curl(api.url, version));
  await eventually(() => expect(api.requests).toHaveLength(2));
  await box.gateway.close();
  for (const { code } of await Promise.all(clients)) expect(code).not.toBe(0);
  await eventually(() => expect(api.open()).toBe(0));
  expect(await received(net.connect(port, "127.0.0.1").on("error", () => {}))).toBe("");
});

// An error that escaped would fail the whole test run.
test("clients and servers that send damaged bytes, or leave at any point, harm nobody", async () => {
  const settings = Buffer.from("000000040000000000", "hex");
  const replies = [
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n2\r\nok\r\n0\r\nX: 1\r\n\r\n",
    "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ICX+Yqv66kxgM0FcWaLWlFLwTAI=\r\n\r\n\x01\x02ok\x80\x01!",
    "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 204 No\r\nContent-Length: 2\r\n\r\nok",
    `${settings.toString("latin1")}\0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x02\0\x01\0\0\0\x01ok`,
  ];
  const damaged = (texts) =>
    fc
      .tuple(fc.constantFrom(...texts), fc.array(fc.tuple(fc.nat(200), fc.nat(255)), { maxLength: 2 }), fc.nat(600))
      .map(([text, edits, cut]) => {
        const bytes = Buffer.from(text, "latin1");
        for (const [at, byte] of edits) bytes[at] = byte;
        return bytes.subarray(0, 600 - cut || 1);
      });
  const scripts = fc.sample(damaged(replies), { seed: SEED, numRuns: RUNS });
  const server = await tcpServer((socket) =>
    socket.once("data", () => {
      socket.write(scripts.pop() ?? "");
      setTimeout(() => (scripts.length % 2 ? socket.resetAndDestroy() : socket.destroy()), scripts.length % 7);
    }),
  );
  const api = await upstream();
  const egress = { ...api.egress, allow: [api.authority, server.authority], pin: { "*.example.test": "127.0.0.1" } };
  const box = await startGateway(egress, { secret: "made-up-secret-0123", caps: { requestsInFlight: 100 } });
  const host = `HTTP/1.1\r\nHost: ${server.authority}\r\n`;
  const fields = `\x82\x86\x84\x01${String.fromCharCode(server.authority.length)}${server.authority}`;
  const requests = [
    `GET / ${host}\r\nHEAD / ${host}\r\nCONNECT a:1 ${host}\r\n`,
    `GET / ${host}\r\n`,
    `POST / ${host}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n`,
    `GET / ${host}Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\nab`,
    `PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n${settings.toString("latin1")}\0\0${String.fromCharCode(fields.length)}\x01\x05\0\0\0\x01${fields}`,
    "\x16\x03\x01\0\x20\x01\0\0\x1c\x03\x03",
  ];
  const port = await box.door(server.authority);
  const cases = fc.sample(fc.tuple(damaged(requests), fc.nat(30), fc.boolean()), { seed: SEED, numRuns: RUNS });
  while (cases.length > 0) {
    await Promise.all(
      cases.splice(0, 20).map(async ([bytes, delay, reset]) => {
        const socket = net.connect(port, "127.0.0.1").on("error", () => {});
        await once(socket.resume(), "connect");
        await sleep(delay, socket.write(bytes));
        if (reset && !socket.destroyed) socket.resetAndDestroy();
        else socket.destroy();
      }),
    );
  }
  expect(server.connections()).toBeGreaterThan(20);
  await eventually(async () => expect((await box.request(api.url)).text).toBe("ok"));
});
