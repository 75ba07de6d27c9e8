import { once } from "node:events";
import http from "node:http";
import { Duplex } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ResponseParser } from "../../src/egress/http/response-parser.ts";

/** What our parser makes of these bytes, given `step` at a time before the connection closes. */
function ours(bytes, step = bytes.length) {
  const parser = new ResponseParser("GET", 1000);
  for (let at = 0; at < bytes.length; at += step) parser.feed(bytes.subarray(at, at + step));
  parser.finish();
  const { status, statusText, headers, trailers, body } = parser;
  return parser.done ? { status, statusText, headers, trailers, body: Buffer.concat(body) } : undefined;
}

async function nodes(bytes) {
  const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
  const request = http.get({ createConnection: () => socket }).on("error", () => {});
  request.once("finish", () => socket.push(bytes) + socket.push(null));
  const [response] = await once(request, "response");
  const body = await buffer(response);
  const { statusCode: status, statusMessage: statusText, rawHeaders: headers, rawTrailers: trailers } = response;
  return { status, statusText, headers, trailers, body };
}

const field = fc.constantFrom("A: 1\r\n", "a:2\r\n", "Set-Cookie: \t b=\xc3\xa0 \r\n", "Empty:\r\n");
const fields = fc.array(field, { maxLength: 3 }).map((lines) => lines.join(""));
const piece = fc.string({ unit: fc.constantFrom("0", "a", "\r", "\n", "\xff"), minLength: 1, maxLength: 20 });
const framed = fc.oneof(
  piece.map((body) => `Content-Length: ${body.length}\r\n\r\n${body}`),
  piece.map((body) => `\r\n${body}`),
  fc.tuple(fc.array(piece), fc.constantFrom("", ";x=1"), fields).map(([pieces, extension, trailers]) => {
    const chunks = pieces.map((text) => `${text.length.toString(16)}${extension}\r\n${text}\r\n`);
    return `Transfer-Encoding: Chunked\r\n\r\n${chunks.join("")}0\r\n${trailers}\r\n`;
  }),
);
const response = fc
  .tuple(
    fc.constantFrom("", "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n"),
    fc.constantFrom("200 OK", "404 ", "500 A b"),
    fields,
    framed,
  )
  .map(([interim, status, lines, rest]) => Buffer.from(`${interim}HTTP/1.1 ${status}\r\n${lines}${rest}`, "latin1"));

test("a response reads as Node's own client reads it, however it is split", async () => {
  const agrees = async (bytes, step) => {
    expect(ours(bytes, step)).toEqual(await nodes(bytes));
  };
  await fc.assert(fc.asyncProperty(response, fc.integer({ min: 1, max: 60 }), agrees), { seed: 1, numRuns: 500 });
});

test("no part of a framed response passes for the whole", () => {
  const isCut = (bytes, cut) => {
    fc.pre(/Length|Chunked/.test(bytes));
    expect(ours(bytes.subarray(0, cut % bytes.length), 7)).toBeUndefined();
  };
  fc.assert(fc.property(response, fc.nat(), isCut), { seed: 1, numRuns: 1000 });
});

test.each([
  "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
  "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
  "Content-Length: -1\r\n\r\n",
  "Content-Length : 1\r\n\r\na",
  "A: 1\rB: 2\r\n\r\n",
  "A: 1\r\n folded\r\n\r\n",
  "Transfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\n",
  "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
])("%j is refused", (rest) => {
  expect(() => ours(Buffer.from(`HTTP/1.1 200 OK\r\n${rest}`))).toThrow("malformed or ambiguous");
});

test("a head, endless interim responses and trailers are bounded", () => {
  const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
  for (const text of [
    "x".repeat(1001),
    "HTTP/1.1 100 Go\r\n\r\n".repeat(60),
    `${chunked}0\r\n${"A: 1\r\n".repeat(200)}`,
  ]) {
    expect(() => ours(Buffer.from(text), 10)).toThrow("over 1000 bytes");
  }
  expect(ours(Buffer.from(`${chunked}${"1\r\na\r\n".repeat(500)}0\r\n\r\n`)).body).toHaveLength(500);
});
