/** An upstream's responses. test/egress/response-parser.test.ts compares well-formed ones with Node's reading. */
import { validateHeaderName, validateHeaderValue } from "node:http";
import fc from "fast-check";
import { expect } from "vitest";
import { ResponseParser } from "../../src/egress/http/response-parser.ts";
import { chunking, damaged, fuzz, latin1, piecesOf, WHOLE } from "./support.ts";

const MAX_HEAD = 160;
const field = fc.constantFrom(
  ...["A: 1", "b:\t\xa0 ", "Connection: a, Close", "Keep-Alive: timeout=5", `Long: ${"x".repeat(70)}`],
  ...["Content-Length: 3", "Transfer-Encoding: chunked"],
);
const fields = fc.array(field, { maxLength: 2 }).map((lines) => lines.map((line) => `${line}\r\n`).join(""));
const text = fc.string({ unit: fc.constantFrom("0", "a", "\r", "\n"), minLength: 1, maxLength: 20 });
const chunk = fc
  .tuple(text, fc.constantFrom("", " ;a=b"))
  .map(([it, more]) => `${it.length.toString(16)}${more}\r\n${it}\r\n`);
const framed = fc.oneof(
  text.map((body) => `Content-Length: ${body.length}\r\n\r\n${body}`),
  text.map((body) => `\r\n${body}`),
  fc
    .tuple(fc.array(chunk, { maxLength: 3 }), fields)
    .map(([chunks, trailers]) => `Transfer-Encoding: chunked\r\n\r\n${chunks.join("")}0\r\n${trailers}\r\n`),
);
const response = fc
  .tuple(
    fc.constantFrom("HTTP/1.1 ", "HTTP/1.0 ", "HTTP/1.1 100\r\n\r\nHTTP/1.1 "),
    fc.constantFrom("200 OK\r\n", "200\n", "204 \r\n", "101 Go\r\n"),
    fields,
    framed,
    fc.constantFrom("", "HTTP/1.1 200 Next\r\n"),
  )
  .map((parts) => latin1(parts.join("")));

function read(method, bytes, sizes) {
  const parser = new ResponseParser(method, MAX_HEAD);
  let used = 0;
  try {
    for (const piece of piecesOf(bytes, sizes)) used += parser.feed(piece);
  } catch (error) {
    expect(error.message).toMatch(/^its response( has malformed or ambiguous \w+|'s headers are over \d+ bytes)$/);
    return { outcome: "refused", reason: error.message };
  }
  parser.finish();
  return { ...parser, body: Buffer.concat(parser.body).toString("hex"), used, outcome: parser.done ? "whole" : "cut" };
}

const OPTIONS = { runs: 1000, outcomes: ["whole", "cut", "refused"] };

fuzz("HTTP responses: the same however they arrive, bounded, and fit to be sent on", OPTIONS, () => [
  fc.constantFrom("GET", "GET", "HEAD"),
  damaged(response),
  chunking,
  (method, bytes, sizes) => {
    const result = read(method, bytes, WHOLE);
    expect(read(method, bytes, sizes)).toEqual(result);
    if (result.outcome !== "whole") return result.outcome;
    expect(read(method, bytes.subarray(0, result.used), WHOLE)).toEqual(result);
    validateHeaderValue("status", result.statusText);
    for (const list of [result.headers, result.trailers]) {
      expect(list.join("").length).toBeLessThan(MAX_HEAD);
      for (const [at, item] of list.entries()) at % 2 ? validateHeaderValue("value", item) : validateHeaderName(item);
    }
    return result.outcome;
  },
]);
