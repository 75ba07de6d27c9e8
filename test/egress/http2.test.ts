import { once } from "node:events";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import * as grpc from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { listen, makeCertificates } from "../support/upstream.ts";
import { eventually, fileWith, startGateway, upstream } from "./gateway.ts";

async function session(box, url) {
  const socket = await box.connect(url, { ALPNProtocols: ["h2"] });
  const client = http2.connect(url, { createConnection: () => socket }).on("error", () => {});
  onTestFinished(() => client.destroy());
  return client;
}

const statusOf = async (stream) => (await once(stream.end().resume(), "response"))[0][":status"];

describe.each(["TLS", "plain text"])("gRPC over %s", (transport) => {
  const secure = transport === "TLS";
  const method = (path, streams) => ({
    path,
    requestStream: streams,
    responseStream: streams,
    requestSerialize: Buffer.from,
    responseSerialize: Buffer.from,
    requestDeserialize: String,
    responseDeserialize: String,
  });
  const service = { say: method("/t.T/Say", false), chat: method("/t.T/Chat", true), drop: method("/t.T/Drop", false) };

  async function start(options = {}) {
    const { ca, cert, key } = await makeCertificates(["rpc.example.test"]);
    const server = new grpc.Server();
    server.addService(service, {
      say(call, done) {
        if (call.request === "fail late") call.sendMetadata(new grpc.Metadata());
        if (call.request.startsWith("fail")) done({ code: grpc.status.NOT_FOUND, details: "no made-up-secret-0123" });
        else done(null, `you said ${call.request}`);
      },
      chat: (call) => call.on("data", (line) => call.write(`re: ${line}`)).on("end", () => call.end()),
      drop: (_, done) => done(null, "dropped"),
    });
    const identity = [{ cert_chain: Buffer.from(cert), private_key: Buffer.from(key) }];
    const own = secure ? grpc.ServerCredentials.createSsl(null, identity) : grpc.ServerCredentials.createInsecure();
    const port = await new Promise((resolve) => server.bindAsync("127.0.0.1:0", own, (_, bound) => resolve(bound)));
    onTestFinished(() => server.forceShutdown());
    const authority = `rpc.example.test:${port}`;
    const allow = [`POST ${authority}/t.T/Say /t.T/Chat`];
    const pin = { "rpc.example.test": "127.0.0.1" };
    const box = await startGateway({ allow, pin, upstreamCa: [fileWith(ca)], proxy: false }, options);
    const client = new (grpc.makeGenericClientConstructor(service, "T"))(
      `127.0.0.1:${await box.door(authority)}`,
      secure ? grpc.credentials.createSsl(Buffer.from(box.ca)) : grpc.credentials.createInsecure(),
      { "grpc.default_authority": authority, "grpc.ssl_target_name_override": "rpc.example.test" },
    );
    onTestFinished(() => client.close());
    const call = (name, request) =>
      new Promise((resolve) => client[name](request, (error, it) => resolve(error ?? it)));
    return { client, call };
  }

  test("calls, errors and refusals reach the client", async () => {
    const { call } = await start();
    expect(await call("say", "hello")).toBe("you said hello");
    for (const request of ["fail", "fail late"]) {
      expect(await call("say", request)).toMatchObject({ code: 5, details: "no made-up-secret-0123" });
    }
    expect(await call("drop", "")).toMatchObject({ code: 7, details: expect.stringContaining("/t.T/Drop") });
  });

  test("a stream flows both ways at once, also where a message ends as a secret begins", async () => {
    const chat = (await start({ secret: "made-up-secret-0123" })).client.chat();
    for (const line of ["one", "two made-up"]) {
      chat.write(line);
      expect(await once(chat, "data")).toEqual([`re: ${line}`]);
    }
    expect(await once(chat.end(), "status")).toMatchObject([{ code: 0 }]);
  });

  test("messages and statuses are scrubbed", async () => {
    const { call } = await start({ secret: "made-up-secret-0123" });
    expect(await call("say", "made-up-secret-0123")).toBe(`you said ${"*".repeat(19)}`);
    expect(await call("say", "fail late")).toMatchObject({ code: 5, details: `no ${"*".repeat(19)}` });
  });
});

test("another authority, a method in lower case and CONNECT are refused", async () => {
  const api = await upstream({ protocol: "h2" });
  const allow = [`*.example.test:${api.port}`];
  const client = await session(await startGateway({ ...api.egress, allow, deny: [`DELETE ${api.host}`] }), api.url);
  const send = (headers) => statusOf(client.request(headers, { endStream: false }));
  expect(await send({ ":authority": `other.example.test:${api.port}` })).toBe(403);
  expect(await send({ ":authority": api.authority, host: "other.example.test" })).toBe(403);
  expect(await send({ ":method": "delete" })).toBe(400);
  expect(await send({ ":method": "CONNECT", ":authority": api.authority })).toBe(403);
  expect(api.requests).toEqual([]);
  expect(await send({ ":method": "POST" })).toBe(200);
});

test.each(["https", "h2"])("many streams at once share what they can of an %s upstream", async (protocol) => {
  const api = await upstream({ protocol });
  const client = await session(await startGateway(api.egress), api.url);
  const bodies = await Promise.all(Array.from({ length: 60 }, (_, at) => text(client.request({ ":path": `/${at}` }))));
  expect(bodies).toEqual(Array(60).fill("ok"));
  expect(api.connections()).toBeLessThanOrEqual(protocol === "h2" ? 1 : 60);
});

test("cookies that HTTP/2 splits are one header to an HTTP/1.1 server", async () => {
  const api = await upstream({ handler: (request, response) => response.end(request.rawHeaders.join("|")) });
  const client = await session(await startGateway(api.egress), api.url);
  expect(await text(client.request({ cookie: ["a=1", "b=2"] }))).toContain("cookie|a=1; b=2");
});

test.each([
  ["https", "stream"],
  ["https", "connection"],
  ["h2", "stream"],
  ["h2", "connection"],
])("an upload to an %s server whose %s is cut never looks whole", async (protocol, what) => {
  const outcomes = [];
  const api = await upstream({
    protocol,
    handler(request) {
      request.resume().on("error", () => {});
      request.on("aborted", () => outcomes.push("cut")).on("end", () => outcomes.push("whole"));
    },
  });
  const box = await startGateway(api.egress);
  const socket = await box.connect(api.url, { ALPNProtocols: ["h2"] });
  const client = http2.connect(api.url, { createConnection: () => socket }).on("error", () => {});
  const cancel = new AbortController();
  const stream = client.request({ ":method": "POST" }, { signal: cancel.signal }).on("error", () => {});
  stream.write("part");
  await eventually(() => expect(api.requests).toHaveLength(1));
  if (what === "stream") cancel.abort();
  else socket.destroy();
  await eventually(() => expect(outcomes[0]).toBe("cut"));
});

test("a response whose connection is lost is an error to the client", async () => {
  const api = await upstream({ protocol: "h2", handler: (_, response) => response.write("part") });
  const stream = (await session(await startGateway(api.egress), api.url)).request();
  await once(stream, "data");
  const failed = once(stream, "error");
  await api.close();
  expect(await failed).toMatchObject([{ code: "ERR_HTTP2_STREAM_ERROR" }]);
});

test("a server that retires its session is dialled again", async () => {
  const server = http2.createServer((request, response) => response.end("ok", () => request.stream.session?.close()));
  const listener = await listen(server);
  onTestFinished(() => listener.close());
  const authority = `api.example.test:${listener.port}`;
  const box = await startGateway({ allow: [authority], pin: { "api.example.test": "127.0.0.1" }, proxy: false });
  const client = await session(box, `http://${authority}`);
  for (let count = 0; count < 5; count++) expect(await text(client.request())).toBe("ok");
  expect(listener.connections()).toBeGreaterThan(1);
});

test.each(["https", "h2"])(
  "curl makes over a thousand requests on one connection to an %s server",
  async (protocol) => {
    const api = await upstream({ protocol, handler: (_, res) => res.writeHead(200, { "content-length": 1 }).end("x") });
    const box = await startGateway(api.egress, { secret: "made-up-secret-0123" });
    expect(await box.curl(`${api.url}/?[1-1400]`, "--http2")).toEqual({
      code: 0,
      stdout: "x".repeat(1400),
      stderr: "",
    });
  },
);
