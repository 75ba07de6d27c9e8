import { createHash, createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import https from "node:https";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { withoutIssuing } from "../../../src/credentials/minters/aws-policy.ts";
import { MAX_CHUNK, resignChunks } from "../../../src/credentials/minters/sigv4-chunks.ts";
import { startMinio } from "../../support/servers/minio.ts";
import { describeWith } from "../../support/servers/program.ts";
import { mintWith } from "./support.ts";

const STALE = "0".repeat(64);
const chunked = (chunks: Buffer[], tail = "\r\n") =>
  Buffer.concat(
    [
      ...chunks.flatMap((data) => [`${data.length.toString(16)};chunk-signature=${STALE}\r\n`, data, "\r\n"]),
      `0;chunk-signature=${STALE}\r\n${tail}`,
    ].map((part) => Buffer.from(part)),
  );
const signedBy = (id: string, service = "s3") =>
  `AWS4-HMAC-SHA256 Credential=${id}/20260101/us-east-1/${service}/aws4_request, SignedHeaders=host, Signature=${STALE}`;

describeWith(["minio"], "the AWS minter", () => {
  let minio;
  let lease;
  beforeAll(async () => {
    minio = await startMinio();
    lease = await mintWith(minio.mint, minio.key);
  });
  afterAll(() => minio?.close());

  const sign = (method, target, headers, body?) => {
    const [path, search = ""] = target.split(/(?=\?)/);
    const all = { host: `127.0.0.1:${minio.port}`, authorization: signedBy("stand-in"), ...headers };
    const request = { host: "127.0.0.1", port: minio.port, secure: true, method, path, search, hasBody: Boolean(body) };
    return lease.sign({ ...request, headers: all }, "stand-in");
  };
  /** Sends a request as the gateway does. */
  async function send(method, target, headers = {}, body?: Buffer) {
    const outbound = await sign(method, target, { "content-length": String(body?.length ?? 0), ...headers }, body);
    const request = https.request(`${minio.url}${target.split("?")[0]}${outbound.search}`, {
      method,
      ca: minio.ca,
      headers: outbound.signBody ? await outbound.signBody(body) : outbound.headers,
    });
    const [response] = await once(
      request.end(outbound.body ? await buffer(outbound.body.end(body)) : body),
      "response",
    );
    return `${response.statusCode} ${await text(response)}`;
  }
  const stored = async (Key) => buffer((await minio.admin.send(new GetObjectCommand({ Bucket: "granted", Key }))).Body);

  test("a session lasts 15 minutes, and reaches only what its policy names", async () => {
    expect(lease.expiresAt - Date.now()).toBeLessThanOrEqual(900_000);
    expect(await send("GET", "/granted?list-type=2&prefix=a%20b%2B")).toMatch(/^200/);
    expect(await send("GET", "/other?list-type=2")).toMatch(/^403.*AccessDenied/s);
  });

  test("the JSON of `aws configure export-credentials` serves as the key", async () => {
    const { accessKeyId, ...mint } = minio.mint;
    const key = JSON.stringify({ Version: 1, AccessKeyId: accessKeyId, SecretAccessKey: minio.key });
    expect((await mintWith(mint, key)).secrets).toHaveLength(3);
    await expect(mintWith(mint, minio.key)).rejects.toThrow("set `accessKeyId`");
    await expect(mintWith(minio.mint, "a wrong key")).rejects.toThrow("does not match");
  });

  test("a body whose hash the client did not send is signed whole", async () => {
    const body = Buffer.from("hashed outside");
    expect(await send("PUT", "/granted/whole(1)", {}, body)).toMatch(/^200/);
    expect(await stored("whole(1)")).toEqual(body);
  });

  test.for(["", "-TRAILER"])("a body signed chunk by chunk%s is signed anew", async (variant) => {
    const chunks = [randomBytes(65_536), randomBytes(65_536), randomBytes(7)];
    const whole = Buffer.concat(chunks);
    const checksum = createHash("sha256").update(whole).digest("base64");
    const trailer = `x-amz-checksum-sha256:${checksum}\r\nx-amz-trailer-signature:${STALE}\r\n\r\n`;
    const headers = {
      "content-encoding": "aws-chunked",
      "x-amz-content-sha256": `STREAMING-AWS4-HMAC-SHA256-PAYLOAD${variant}`,
      "x-amz-decoded-content-length": String(whole.length),
      ...(variant && { "x-amz-trailer": "x-amz-checksum-sha256" }),
    };
    const body = chunked(chunks, variant ? trailer : undefined);
    expect(await send("PUT", `/granted/chunks${variant}`, headers, body)).toMatch(/^200/);
    expect((await stored(`chunks${variant}`)).equals(whole)).toBe(true);
  });

  test.for([
    ["another key's signature", "/granted", { authorization: signedBy("AKIASOMEONEELSE") }],
    ["a second signature", "/granted?X-Amz-Credential=other%2F20260101%2Fus-east-1%2Fs3%2Faws4_request", {}],
    ["SigV4A", "/granted", { authorization: signedBy("stand-in").replace("HMAC", "ECDSA-P256") }],
    ["an event stream", "/granted", { "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-EVENTS" }],
    ["a directory bucket's session", "/?session", { authorization: signedBy("stand-in", "s3express") }],
  ])("%s is not signed", async ([, target, headers]) => {
    expect(await sign("GET", target, headers)).toHaveProperty("refused");
  });
});

test.for([
  [{ Action: "s3:GetObject" }, undefined],
  [{ Action: ["ECR:Get*", "s3:*"] }, ["ecr:GetAuthorizationToken", "s3:GetDataAccess"]],
  [{ Action: ["ecr:*", "ecr:getauthorizationtoken"] }, undefined],
  [{ Action: "*" }, expect.arrayContaining(["sts:AssumeRole", "iam:CreateAccessKey"])],
  [{ NotAction: "s3:DeleteObject" }, expect.arrayContaining(["sts:AssumeRole"])],
  [{ Action: "*", Effect: "Deny" }, undefined],
  [{}, undefined],
])("a session policy with %j grants further keys only by name", ([fields, denied]) => {
  const own = { Effect: "Allow", Resource: "*", ...fields };
  const denial = denied ? [{ Effect: "Deny", Action: denied, Resource: "*" }] : [];
  expect([withoutIssuing({ Statement: own }).Statement].flat()).toEqual([own, ...denial]);
});

describe("signing chunks anew", () => {
  const resign = (pieces: Buffer[]) => {
    const signNext = async (_, hashes) => createHmac("sha256", "key").update(hashes.join()).digest("hex");
    return buffer(Readable.from(pieces).pipe(resignChunks(signNext)));
  };

  test("only the signatures change, however the body is cut", async () => {
    const chunks = fc.array(fc.uint8Array({ minLength: 1, maxLength: 200 }).map(Buffer.from), { maxLength: 5 });
    const property = fc.asyncProperty(chunks, fc.integer({ min: 1, max: 300 }), async (data, step) => {
      const body = chunked(data);
      const pieces = Array.from({ length: Math.ceil(body.length / step) }, (_, i) =>
        body.subarray(i * step, (i + 1) * step),
      );
      const signed = (await resign(pieces)).toString("latin1");
      expect(signed).not.toContain(STALE);
      expect(signed).toBe((await resign([body])).toString("latin1"));
      expect(signed.replace(/(?<=signature=)\w{64}/g, STALE)).toBe(body.toString("latin1"));
    });
    await fc.assert(property, { seed: 1 });
  });

  test.for([
    [`${(MAX_CHUNK + 1).toString(16)};chunk-signature=${STALE}\r\n`, "over 8 MiB"],
    [`1;chunk-signature=${STALE}\r\nabc`, "longer than it says"],
    [`1;chunk-signature=${STALE}\r\na\r\n`, "before its last chunk"],
    ["x".repeat(100), "no size and signature"],
  ])("a malformed body is an error (%#)", ([body, message]) =>
    expect(resign([Buffer.from(body)])).rejects.toThrow(message),
  );
});
