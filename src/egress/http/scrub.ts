/** Keeps real credentials out of a response, whatever it is compressed with. */
import { Transform } from "node:stream";
import zlib from "node:zlib";
import type { Scrubber } from "../../policy/ports.ts";
import { Refused } from "../refusal.ts";
import { groupHeaders, type Headers, itemsOf, type RawHeaders, withoutHeaders } from "./message.ts";

const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH, BROTLI_PARAM_QUALITY } = zlib.constants;
const MAX_LAYERS = 3;
/** A flag, and the message's length in four bytes. */
const GRPC_PREFIX = 5;
const FRAMED_AS_GRPC = /^application\/(?:grpc|grpc-web|connect)(?:[+;]|$)/;

/** A body that was cut shows in its framing. Here an empty one must not count as damaged. */
const unzip = () => zlib.createUnzip({ finishFlush: Z_SYNC_FLUSH, chunkSize: 64 * 1024 });
const gzip = { decode: unzip, encode: () => zlib.createGzip({ flush: Z_SYNC_FLUSH, level: 1 }) };
const CODINGS = new Map<string, { decode(): Transform; encode(): Transform }>([
  ["gzip", gzip],
  ["x-gzip", gzip],
  ["deflate", { decode: unzip, encode: () => zlib.createDeflate({ flush: Z_SYNC_FLUSH, level: 1 }) }],
  [
    "br",
    {
      decode: () => zlib.createBrotliDecompress({ finishFlush: BROTLI_OPERATION_FLUSH }),
      encode: () => zlib.createBrotliCompress({ flush: BROTLI_OPERATION_FLUSH, params: { [BROTLI_PARAM_QUALITY]: 1 } }),
    },
  ],
]);

/** They describe the bytes as the server sent them. */
const OF_ENCODED_BYTES = /^(?:content-(?:length|md5|digest)|(?:repr-)?digest|x-goog-hash|x-amz-checksum-.*)$/;

const codingOf = (item: string) => item.split(";", 1)[0]?.trim() ?? "";

/** Asks the server for nothing that the gateway could not look into. */
export function askForReadable(headers: Headers): Headers {
  const { "sec-websocket-extensions": _compression, ...asked } = headers;
  const readable = itemsOf(headers["accept-encoding"]).filter((item) => CODINGS.has(codingOf(item)));
  // A part of a compressed body cannot be decoded.
  asked["accept-encoding"] = (headers.range === undefined && readable.join(", ")) || "identity";
  for (const name of ["grpc-accept-encoding", "connect-accept-encoding"]) {
    if (headers[name] !== undefined) asked[name] = "identity";
  }
  return asked;
}

export function unreadable(what: string): Refused {
  return new Refused({ reason: `its response could hide a credential: ${what}`, status: 502 });
}

/** Whether the body is not encoded in any way. */
export function isPlain(raw: RawHeaders): boolean {
  return !raw.some((text, at) => at % 2 === 0 && /^(?:content|grpc|connect-content)-encoding$/i.test(text));
}

export function scrubWhole(scrubber: Scrubber, bytes: Buffer): Buffer {
  return Buffer.from(scrubber.text(bytes.toString("latin1")), "latin1");
}

/** Holds nothing back where the bytes so far end with a message: the server may now be waiting for the client. */
function scrubGrpc(scrubber: Scrubber): Transform {
  const prefix = Buffer.alloc(GRPC_PREFIX);
  let [filled, left] = [0, 0];
  const scrub = scrubber.messages();
  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      for (let at = 0; at < chunk.length; ) {
        const size = Math.min(left || GRPC_PREFIX - filled, chunk.length - at);
        if (left > 0) left -= size;
        else filled += chunk.copy(prefix, filled, at, at + size);
        if (filled === GRPC_PREFIX) [filled, left] = [0, prefix.readUInt32BE(1)];
        at += size;
      }
      done(null, scrub(chunk, filled === 0 && left === 0));
    },
    flush(done) {
      done(null, scrub(Buffer.alloc(0), true));
    },
  });
}

/** The steps that a body goes through, and the headers that then describe it. */
export function scrubBody(
  scrubber: Scrubber,
  raw: RawHeaders,
  asked: Headers,
): { steps: Transform[]; headers: RawHeaders } {
  const headers = groupHeaders(raw);
  const used = (name: string) => itemsOf(headers[name]).filter((coding) => coding !== "identity");
  if (["grpc-encoding", "connect-content-encoding"].flatMap(used).length > 0)
    throw unreadable("its messages are compressed");
  const names = used("content-encoding");
  const isFramed = FRAMED_AS_GRPC.test(String(headers["content-type"]));
  if (names.length === 0) return { steps: [isFramed ? scrubGrpc(scrubber) : scrubber.stream()], headers: raw };
  const codings = names.flatMap((name) => CODINGS.get(name) ?? []);
  if (codings.length < names.length || names.length > MAX_LAYERS) throw unreadable("its Content-Encoding is unknown");
  if (headers["content-range"] !== undefined) throw unreadable("it is a part of a compressed body");

  // A client that did not ask for compression is fetching a compressed file, and would not expect it unpacked.
  const accepted = itemsOf(asked["accept-encoding"]).map(codingOf);
  const unpacked = names.every((name) => accepted.includes(name));
  return {
    steps: [
      ...codings.toReversed().map((coding) => coding.decode()),
      scrubber.stream(),
      ...(unpacked ? [] : codings.map((coding) => coding.encode())),
    ],
    headers: withoutHeaders(raw, (name) => OF_ENCODED_BYTES.test(name) || (unpacked && name === "content-encoding")),
  };
}
