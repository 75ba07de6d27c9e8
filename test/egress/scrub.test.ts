import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import zlib from "node:zlib";
import { describe, expect, test } from "vitest";
import { startGateway, upstream } from "./gateway.ts";
import { asUser } from "./registries/support.ts";

const secret = "made-up-secret-0123456789";
const BODY = `your key is ${secret}, keep it`;
const BLANKED = BODY.replace(secret, "*".repeat(secret.length));

const ENCODINGS = {
  identity: (text) => Buffer.from(text),
  gzip: zlib.gzipSync,
  deflate: zlib.deflateSync,
  br: zlib.brotliCompressSync,
  "gzip, br": (text) => zlib.brotliCompressSync(zlib.gzipSync(text)),
};

describe.each([
  ["--http1.1", "https"],
  ["--http2", "h2"],
])("with %s", (version, protocol) => {
  test.each(Object.keys(ENCODINGS))("a body in %s, sent a few bytes at a time, is scrubbed", async (coding) => {
    const api = await upstream({
      protocol,
      async handler(_, response) {
        const bytes = ENCODINGS[coding](BODY);
        response.writeHead(200, { "content-encoding": coding, "content-length": bytes.length });
        for (let at = 0; at < bytes.length; at += 3) await sleep(1, response.write(bytes.subarray(at, at + 3)));
        response.end();
      },
    });
    const fetchThrough = async (options) =>
      (await startGateway(api.egress, options)).curl(api.url, version, "--compressed");
    expect(await fetchThrough({ secret })).toMatchObject({ code: 0, stdout: BLANKED });
    expect(await fetchThrough({})).toMatchObject({ code: 0, stdout: BODY });
  });

  test("the status text, headers and trailers are scrubbed", async () => {
    const api = await upstream({
      protocol,
      handler(_, response) {
        if (protocol !== "h2") response.statusMessage = BODY;
        response.writeHead(401, { "x-echo": BODY, [`x-${secret}`]: "1" }).write("body");
        response.addTrailers({ "x-late": BODY });
        response.end();
      },
    });
    const fetchThrough = async (options) => (await startGateway(api.egress, options)).curl(api.url, version, "-D-");
    const { stdout } = await fetchThrough({ secret });
    expect(stdout).toContain(`x-late: ${BLANKED}`);
    expect(stdout).not.toContain(secret);
    expect((await fetchThrough({})).stdout.split(secret).length - 1).toBe(protocol === "h2" ? 3 : 4);
  });
});

test("the server is asked only for codings that can be read", async () => {
  const api = await upstream();
  const box = await startGateway(api.egress, { secret });
  await box.request(api.url, { headers: { "accept-encoding": "zstd, gzip;q=0.8, *" } });
  await box.request(api.url, { headers: { "accept-encoding": "gzip", range: "bytes=0-1" } });
  expect(api.requests.map(({ headers }) => headers["accept-encoding"])).toEqual(["gzip;q=0.8", "identity"]);
  await box.request(api.url, { headers: { "connect-accept-encoding": "gzip" } });
  expect(api.requests.at(-1).headers["connect-accept-encoding"]).toBe("identity");
});

test.each([
  [{ "content-encoding": "zstd" }],
  [{ "transfer-encoding": "gzip, chunked" }],
  [{ "grpc-encoding": "gzip" }],
  [{ "connect-content-encoding": "gzip" }],
  [{ "content-encoding": "gzip", "content-range": "bytes 1-9/20" }],
])("a response with %j is withheld", async (headers) => {
  const api = await upstream({ handler: (_, response) => response.writeHead(200, headers).end(BODY) });
  const response = await (await startGateway(api.egress, { secret })).request(api.url);
  expect(response.status).toBe(502);
  expect(response.text).not.toContain("your key");
});

test("a body that only claims to be compressed is cut", async () => {
  const api = await upstream({ handler: (_, res) => res.writeHead(200, { "content-encoding": "gzip" }).end(BODY) });
  const result = await (await startGateway(api.egress, { secret })).curl(api.url);
  expect(result.code).not.toBe(0);
  expect(result.stdout).toBe("");
});

test("a compressed file stays compressed for a client that did not ask for compression", async () => {
  const file = zlib.gzipSync(BODY);
  const headers = { "content-encoding": "gzip", "content-length": file.length, "x-amz-checksum-crc32": "AAAAAA==" };
  const api = await upstream({ handler: (_, response) => response.writeHead(200, headers).end(file) });
  const response = await (await startGateway(api.egress, { secret })).request(api.url);
  expect(`${zlib.gunzipSync(response.bytes)}`).toBe(BLANKED);
  expect(response.headers).not.toHaveProperty("x-amz-checksum-crc32");
});

test("compressed events still arrive one by one", async () => {
  const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
  const api = await upstream({ handler: (_, res) => gzip.pipe(res.writeHead(200, { "content-encoding": "gzip" })) });
  const box = await startGateway(api.egress, { secret });
  gzip.write(`data: ${BODY}\n\n`);
  const [response] = await once(
    (await box.open(api.url, { headers: { "accept-encoding": "gzip" } })).end(),
    "response",
  );
  expect(
    `${await once(
      response.on("error", () => {}),
      "data",
    )}`,
  ).toBe(`data: ${BLANKED}\n\n`);
});

test("a large body without the secret is unchanged", async () => {
  const bytes = randomBytes(8 << 20);
  const api = await upstream({ handler: (_, response) => response.end(bytes) });
  expect((await (await startGateway(api.egress, { secret })).request(api.url)).bytes.equals(bytes)).toBe(true);
});

test("a registry's cookie stays outside", async () => {
  const api = await upstream({ handler: (_, response) => response.writeHead(200, { "set-cookie": "sid=1" }).end() });
  asUser();
  const allow = [...api.egress.allow, { registry: "pypi", url: `${api.url}/simple` }];
  const box = await startGateway({ ...api.egress, allow });
  const cookieAt = async (path) => (await box.request(api.url + path)).headers["set-cookie"];
  expect([await cookieAt("/simple/app/"), await cookieAt("/other")]).toEqual([undefined, ["sid=1"]]);
});
