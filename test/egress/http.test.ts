import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { Transform } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, expect, test, vi } from "vitest";
import { eventually, fileWith, received, startGateway, tcpServer, upstream } from "./gateway.ts";

const PAIRS = [
  ["--http1.1", "http"],
  ["--http1.1", "https"],
  ["--http2", "https"],
  ["--http2", "h2"],
];

describe.each(PAIRS)("curl %s to an %s server", (version, protocol) => {
  test("a request and its response pass, and the request is logged without its query", async () => {
    const api = await upstream({ protocol });
    const box = await startGateway(api.egress);
    const result = await box.curl(`${api.url}/a/b?key=value`, version, "-d", "hello", "-w", " %{http_version}");
    expect(result).toEqual({ code: 0, stderr: "", stdout: version === "--http2" ? "ok 2" : "ok 1.1" });
    expect(api.requests).toMatchObject([
      { method: "POST", url: "/a/b?key=value", body: "hello", version: protocol === "h2" ? "2.0" : "1.1" },
    ]);
    expect(box.events).toMatchObject([
      { type: "dns", decision: "allow", target: api.host },
      { type: "egress", parent: 1, decision: "allow", target: api.authority, method: "POST", path: "/a/b" },
    ]);
    expect(JSON.stringify(box.events)).not.toContain("key=value");
  });

  test("a large body comes back as it was sent", async () => {
    const api = await upstream({ protocol, handler: (request, response) => request.pipe(response) });
    const sink = await upstream({
      protocol,
      async handler(request, response) {
        const hash = createHash("sha256");
        for await (const chunk of request) hash.update(chunk);
        response.end(hash.digest("hex"));
      },
    });
    const box = await startGateway({
      ...api.egress,
      allow: [api.authority, sink.authority],
      upstreamCa: [api.caFile, sink.caFile],
    });
    const body = randomBytes(4 << 20).toString("hex");
    const file = fileWith(body);
    const digest = createHash("sha256").update(body).digest("hex");
    expect((await box.curl(`${sink.url}/`, version, "-T", file)).stdout).toBe(digest);
    expect((await box.curl(`${api.url}/`, version, "-T", file)).stdout === body).toBe(true);
  });

  test("HEAD, 204 and 304 have no body, and leave the upstream connection fit for more", async () => {
    const api = await upstream({
      protocol,
      handler: (request, response) => response.writeHead(Number(request.url.slice(1)), { etag: "x" }).end(),
    });
    const box = await startGateway(api.egress);
    for (const [status, ...args] of [["200", "-I"], ["204"], ["304"], ["200"]]) {
      const result = await box.curl(`${api.url}/${status}`, version, ...args, "-o", "/dev/null", "-w", "%{http_code}");
      expect(result).toMatchObject({ code: 0, stdout: status });
    }
    // Node's own server ends a connection after a HEAD without a length.
    expect(api.connections()).toBeLessThanOrEqual(2);
  });

  test("a response that is cut short is an error to the client", async () => {
    const api = await upstream({
      protocol,
      handler: (_, response) => response.write("part", () => setTimeout(() => response.destroy(new Error("cut")), 50)),
    });
    const box = await startGateway(api.egress);
    const result = await box.curl(`${api.url}/`, version);
    expect(result.stdout).toBe("part");
    expect([18, 56, 92]).toContain(result.code);
  });

  test("a refusal is a 403 that names the rule and how to ask", async () => {
    const api = await upstream({ protocol });
    const box = await startGateway({ ...api.egress, allow: [] });
    const { stdout } = await box.curl(`${api.url}/x`, version, "-w", "%{http_code}");
    const [body, status] = stdout.split("\n");
    expect(status).toBe("403");
    expect(JSON.parse(body)).toMatchObject({
      rule: api.authority,
      fix: expect.stringContaining(`cofferdam allow run1 ${api.authority}`),
    });
    expect(box.egress()).toMatchObject([{ decision: "deny", target: api.authority, rule: api.authority }]);
    expect(api.connections()).toBe(0);

    await box.gateway.allow(JSON.parse(body).rule);
    expect((await box.curl(`${api.url}/x`, version)).stdout).toBe("ok");
  });
});

describe("request rules", () => {
  async function restricted(options = {}) {
    const api = await upstream(options);
    const allow = [{ host: api.authority, methods: ["GET"], paths: ["/public/**"] }];
    return { api, box: await startGateway({ ...api.egress, allow }) };
  }

  test("the path that was matched is the path that is sent", async () => {
    const { api, box } = await restricted();
    expect((await box.request(api.url, { path: "/private/../%70ublic/./a%2fb?x=%2e" })).status).toBe(200);
    for (const path of ["/public/../private", "/public/%2e%2e/private", "/public/..%2fprivate", "/public/..;/x"]) {
      expect((await box.request(api.url, { path })).status, path).toBe(403);
    }
    expect(api.requests.map(({ url }) => url)).toEqual(["/public/a%2Fb?x=%2e"]);
  });

  test("a refused request names the narrowest rule, which then allows it and no more", async () => {
    const { api, box } = await restricted();
    const { rule } = (await box.request(`${api.url}/items/1`, { method: "DELETE" })).json();
    expect(rule).toBe(`DELETE ${api.authority}/items/1`);
    await box.gateway.allow(rule);
    expect((await box.request(`${api.url}/items/1`, { method: "DELETE" })).status).toBe(200);
    expect((await box.request(`${api.url}/items/2`, { method: "DELETE" })).status).toBe(403);
  });

  test("each request on a connection is judged, also when they are pipelined", async () => {
    const { api, box } = await restricted();
    const get = (path, more = "") => `GET ${path} HTTP/1.1\r\nHost: ${api.authority}\r\n${more}\r\n`;
    const answer = await box.raw(api.url, get("/public/1") + get("/no") + get("/public/2", "Connection: close\r\n"));
    expect(answer.match(/HTTP\/1.1 \d+/g)).toEqual(["HTTP/1.1 200", "HTTP/1.1 403", "HTTP/1.1 200"]);
    expect(api.requests.map(({ url }) => url).sort()).toEqual(["/public/1", "/public/2"]);
  });

  test("a redirect is handed to the client, not followed", async () => {
    const { api, box } = await restricted({ handler: (_, res) => res.writeHead(302, { location: "/private" }).end() });
    const { stdout } = await box.curl(`${api.url}/public/x`, "-L", "-o", "/dev/null", "-w", "%{http_code}");
    expect(stdout).toBe("403");
    expect(api.requests.map(({ url }) => url)).toEqual(["/public/x"]);
  });

  test("headers that change the method are refused, and those that change the path are dropped", async () => {
    const { api, box } = await restricted();
    const url = `${api.url}/public/x`;
    expect((await box.request(url, { headers: { "x-http-method-override": "DELETE" } })).status).toBe(403);
    await box.request(url, { headers: { "x-original-url": "/private", "x-forwarded-host": "b.test", "x-own": "1" } });
    expect(Object.keys(api.requests[0].headers).filter((name) => name.startsWith("x-"))).toEqual(["x-own"]);
  });

  test("CONNECT is refused even where every method is allowed", async () => {
    const api = await upstream();
    const box = await startGateway(api.egress);
    const answer = await box.raw(api.url, `CONNECT ${api.authority} HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`);
    expect(answer).toMatch(/^HTTP\/1.1 403 .*CONNECT would open a tunnel/s);
    expect(api.connections()).toBe(0);
  });

  test("an offer to upgrade to HTTP/2 is ignored, and the body arrives", async () => {
    const api = await upstream({ protocol: "http" });
    const box = await startGateway(api.egress);
    expect((await box.curl(`${api.url}/`, "--http2", "-d", "hello")).stdout).toBe("ok");
    expect(api.requests[0].body).toBe("hello");
    expect(api.requests[0].headers).not.toHaveProperty("upgrade");
  });

  test("a tcp:// rule cannot be added beside a request rule", async () => {
    const { api, box } = await restricted();
    await expect(box.gateway.allow(`tcp://${api.authority}`)).rejects.toThrow("would let requests get around");
    expect((await box.request(`${api.url}/private`)).status).toBe(403);
  });
});

describe("the destination, the server name and Host must agree", () => {
  test.each([
    ["another Host", (api) => `GET / HTTP/1.1\r\nHost: other.example.test:${api.port}`, 403],
    ["another port", (api) => `GET / HTTP/1.1\r\nHost: ${api.host}:1`, 403],
    ["another host in the target", (api) => `GET https://other.example.test/ HTTP/1.1\r\nHost: ${api.authority}`, 403],
    ["two Hosts", (api) => `GET / HTTP/1.1\r\nHost: ${api.authority}\r\nHost: other.example.test`, 400],
    ["the same Host in another spelling", (api) => `GET / HTTP/1.1\r\nHost: API.Example.Test.:${api.port}`, 200],
    ["no Host", () => "GET / HTTP/1.0", 200],
  ])("%s", async (_, head, status) => {
    const api = await upstream();
    const box = await startGateway({ ...api.egress, allow: [`*.example.test:${api.port}`] });
    expect(await box.raw(api.url, `${head(api)}\r\nConnection: close\r\n\r\n`)).toMatch(`HTTP/1.1 ${status} `);
    expect(api.requests.map(({ headers }) => headers.host)).toEqual(status === 200 ? [api.authority] : []);
  });

  test("another server name", async () => {
    const api = await upstream();
    const box = await startGateway({ ...api.egress, allow: [`*.example.test:${api.port}`] });
    const request = `GET / HTTP/1.1\r\nHost: ${api.authority}\r\nConnection: close\r\n\r\n`;
    expect(await box.raw(api.url, request, { servername: "other.example.test" })).toMatch(/ 403 .*server name/s);
    expect(api.connections()).toBe(0);
  });
});

describe("framing", () => {
  test.each([
    ["a length and chunks", "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"],
    ["chunks and a length", "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"],
    ["two lengths", "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"],
    ["a signed length", "Content-Length: +2\r\n\r\nab"],
    ["a further coding", "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"],
    ["a space before the colon", "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n"],
    ["a folded header", "X-A: 1\r\n Transfer-Encoding: chunked\r\n\r\n"],
    ["a bare line feed", "X-A: 1\nContent-Length: 2\r\n\r\nab"],
  ])("%s is refused", async (_, rest) => {
    const api = await upstream({ protocol: "http" });
    const box = await startGateway(api.egress);
    const answer = await box.raw(api.url, `POST / HTTP/1.1\r\nHost: ${api.authority}\r\nConnection: close\r\n${rest}`);
    expect(answer).toMatch(/^HTTP\/1.1 400 .*"decision":"deny"/s);
    expect(box.refusals()).not.toEqual([]);
    expect(api.requests).toEqual([]);
  });

  test.each([
    ["in chunks", (body) => `Transfer-Encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n${body}\r\n0\r\n\r\n`],
    [
      "whose length is named in Connection",
      (b) => `Connection: content-length\r\nContent-Length: ${b.length}\r\n\r\n${b}`,
    ],
  ])("the body of a GET, %s, stays a body", async (_, framed) => {
    const api = await upstream({ protocol: "http" });
    const box = await startGateway(api.egress);
    const body = `DELETE /x HTTP/1.1\r\nHost: ${api.authority}\r\n\r\n`;
    await box.raw(api.url, `GET / HTTP/1.1\r\nHost: ${api.authority}\r\nConnection: close\r\n${framed(body)}`);
    expect(api.requests).toMatchObject([{ method: "GET", body }]);
  });

  test("a request that arrives a byte at a time is served", async () => {
    const api = await upstream({ protocol: "http" });
    const box = await startGateway(api.egress);
    const socket = await box.connect(api.url);
    const answer = received(socket);
    for (const byte of `POST / HTTP/1.1\r\nHost: ${api.authority}\r\nConnection: close\r\n\r\n`) {
      await new Promise((resolve) => socket.write(byte, () => setTimeout(resolve, 2)));
    }
    expect(await answer).toMatch(/^HTTP\/1.1 200 .*ok$/s);
  });

  test("an upload that the client abandons never looks whole to the server", async () => {
    const outcome = {};
    const api = await upstream({
      handler(request) {
        outcome.result = text(request).catch(() => "cut");
      },
    });
    const box = await startGateway(api.egress);
    const request = (await box.open(api.url, { method: "POST" })).on("error", () => {});
    request.write("part");
    await eventually(() => expect(api.requests).toHaveLength(1));
    request.destroy();
    expect(await outcome.result).toBe("cut");
  });
});

describe("streaming", () => {
  test.each([[undefined], ["made-up-secret-0123"]])("events arrive one by one (scrubbing %s)", async (secret) => {
    let stream: ServerResponse;
    const api = await upstream({
      handler(_, response) {
        stream = response.writeHead(200, { "content-type": "text/event-stream" });
        stream.flushHeaders();
      },
    });
    const box = await startGateway(api.egress, { secret });
    const [response] = await once((await box.open(api.url)).end(), "response");
    for (const event of ["data: 1\n\n", "data: 2\n\n"]) {
      stream.write(event);
      expect(`${await once(response, "data")}`).toBe(event);
    }
    response.destroy();
    await once(stream, "close");
  });

  test("repeated headers, the status text and trailers pass", async () => {
    const api = await upstream({
      handler(_, response) {
        response.writeHead(418, "Short and stout", { "set-cookie": ["a=1", "b=2"], "alt-svc": 'h3=":443"' });
        response.addTrailers({ "x-sum": "5" });
        response.end("hello");
      },
    });
    const response = await (await startGateway(api.egress)).request(api.url);
    expect(response).toMatchObject({ status: 418, statusMessage: "Short and stout", trailers: { "x-sum": "5" } });
    expect(response.headers["set-cookie"]).toEqual(["a=1", "b=2"]);
    expect(response.headers).not.toHaveProperty("alt-svc");
  });

  test.each([
    ["with its head", "Content-Length: 2\r\n"],
    ["until the connection closes", ""],
  ])("a body that comes %s passes, and so do header bytes past ASCII", async (_, framing) => {
    const field = Buffer.from("Content-Disposition: 名à\r\n").toString("latin1");
    const api = await tcpServer((socket) =>
      socket.once("data", () => socket.end(`HTTP/1.1 200 OK\r\n${framing}${field}\r\nok`, "latin1")),
    );
    for (const secret of [undefined, "made-up-secret-0123"]) {
      const box = await startGateway({ ...api.egress, allow: [api.authority] }, { secret });
      expect((await box.curl(`http://${api.authority}/`, "-i")).stdout).toMatch(/Content-Disposition: 名à\r.*\nok$/s);
    }
  });

  test("bytes past a response's end never answer the next request", async () => {
    const response = (body) => `HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n${body}`;
    const api = await tcpServer((socket) => socket.once("data", () => socket.write(response("one") + response("two"))));
    const box = await startGateway({ ...api.egress, allow: [api.authority] });
    for (const _ of [1, 2]) expect((await box.request(`http://${api.authority}/`)).text).toBe("one");
  });

  test("a server's early answer to an upload reaches the client", async () => {
    const api = await upstream({ handler: (_, response) => response.writeHead(413).end("too large") });
    const response = await (await startGateway(api.egress)).request(api.url, {
      method: "PUT",
      body: Buffer.alloc(8 << 20),
    });
    expect(response).toMatchObject({ status: 413, text: "too large" });
  });

  test("a GET that meets a kept connection as it closes is sent again; a POST is not", async () => {
    const api = await tcpServer((socket) =>
      socket.once("data", () => {
        socket.write("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        socket.once("data", () => socket.destroy());
      }),
    );
    const box = await startGateway({ ...api.egress, allow: [api.authority] });
    const statusOf = async (method) => (await box.request(`http://${api.authority}/`, { method })).status;
    expect([await statusOf("GET"), await statusOf("GET"), await statusOf("POST")]).toEqual([200, 200, 502]);
    expect(api.connections()).toBe(2);
  });
});

describe("the credential broker", () => {
  const withBroker = async (attach) => {
    const api = await upstream();
    return { api, box: await startGateway(api.egress, { credentials: { attach } }) };
  };

  test("sees the canonical request, and its headers, query and body go upstream", async () => {
    const attach = vi.fn(async ({ headers }) => ({
      headers: { ...headers, authorization: "Bearer real" },
      search: "?signed",
      body: new Transform({ transform: (chunk, _, done) => done(null, `${chunk}`.toUpperCase()) }),
    }));
    const { api, box } = await withBroker(attach);
    await box.request(api.url, { path: "/a/../b?q", method: "PUT", body: "text" });
    expect(attach.mock.calls).toMatchObject([[{ secure: true, path: "/b", search: "?q", hasBody: true }, 1]]);
    expect(api.requests).toMatchObject([{ url: "/b?signed", body: "TEXT", headers: { authorization: "Bearer real" } }]);
  });

  test("may sign a whole body", async () => {
    const { api, box } = await withBroker(async ({ headers }) => ({
      headers,
      signBody: async (body) => ({ ...headers, "x-size": `${body.length}` }),
    }));
    await box.request(api.url, { method: "POST", body: "text" });
    expect((await box.request(api.url, { method: "POST", body: Buffer.alloc(17 << 20) })).status).toBe(413);
    expect(api.requests).toMatchObject([{ body: "text", headers: { "x-size": "4" } }]);
  });

  test.each([
    ["break a header's line", ({ headers }) => ({ headers: { ...headers, key: "a\r\nx-more: 1" } })],
    [
      "lengthen a body",
      ({ headers }) => ({ headers, body: new Transform({ transform: (it, _, done) => done(null, `${it}!`) }) }),
    ],
  ])("cannot %s", async (_, attach) => {
    const { api, box } = await withBroker(async (request) => attach(request));
    expect((await box.request(api.url, { method: "PUT", body: "text" })).status).toBe(502);
    expect(api.requests.map(({ body }) => body).join("")).toBe("");
  });

  test("may refuse", async () => {
    const { api, box } = await withBroker(async () => ({ refused: "it is not yours", fix: "Use your own" }));
    expect((await box.request(api.url)).json()).toMatchObject({ reason: "it is not yours", fix: "Use your own" });
    expect(api.connections()).toBe(0);
  });

  test("may answer, for a body of up to 64 KiB", async () => {
    const answer = async (body) => ({ status: 201, headers: { "x-own": "1" }, body: `${body.length}` });
    const { api, box } = await withBroker(async () => ({ answer }));
    const post = (size) => box.request(api.url, { method: "POST", body: "x".repeat(size) });
    expect(await post(65_536)).toMatchObject({ status: 201, text: "65536", headers: { "x-own": "1" } });
    expect((await post(65_537)).status).toBe(413);
    expect(api.connections()).toBe(0);
  });
});

test("nothing is sent when the log cannot be written", async () => {
  const api = await upstream();
  const record = ({ type }) => {
    if (type === "egress") throw new Error("the disk is full");
  };
  const box = await startGateway(api.egress, { record });
  expect((await box.request(api.url)).status).toBe(503);
  expect(api.connections()).toBe(0);
});
