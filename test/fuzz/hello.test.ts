/** A connection's first bytes. OpenSSL parses the TLS hello; ours are the sniffing, and all that follows from its name. */
import { once } from "node:events";
import net from "node:net";
import fc from "fast-check";
import { expect } from "vitest";
import { protocolOf } from "../../src/egress/sniff.ts";
import { received, startGateway, upstream } from "../egress/gateway.ts";
import { chunking, damaged, fuzz, latin1, piecesOf, someBytes } from "./support.ts";

const start = fc.oneof(
  fc.constantFrom("PRI * HTTP/2.0\r\n", "\x16\x03\x01", "SSH-2.0-a\r\n", "CONNECT a:1 HTTP/1.1", "connect a:1"),
  fc
    .tuple(fc.constantFrom("GET", "get", "PRI", "M-SEARCH"), fc.constantFrom("/", "*", "http://a", "HTTPS://a", "a"))
    .map((words) => `${words.join(" ")} HTTP/1.1\r\n`),
);

fuzz("sniffing: no later byte changes a verdict", { runs: 1000, outcomes: ["tls", "h2", "http/1.1", "other"] }, () => [
  damaged(start.map(latin1)),
  (bytes) => {
    const verdicts = Array.from(bytes, (_, at) => protocolOf(bytes.subarray(0, at + 1)));
    const decided = verdicts.findIndex(Boolean);
    if (decided < 0) return void expect(bytes.length).toBeLessThan(64);
    expect(new Set(verdicts.slice(decided))).toEqual(new Set([verdicts[decided]]));
    return verdicts[decided];
  },
]);

const hex = (digits) => Buffer.from(digits, "hex");
function sized(width, ...parts) {
  const body = Buffer.concat([Buffer.alloc(width), ...parts]);
  body.writeUIntBE(body.length - width, 0, width);
  return body;
}
const extension = (type, body) => Buffer.concat([hex(type), sized(2, body)]);

/** RFC 5246, for ECDHE-ECDSA-AES128-GCM-SHA256 on P-256. In TLS 1.2 the server's certificate is in the clear. */
function helloOf([name, protocol, more, recordSize]) {
  const extensions = [
    extension("0000", sized(2, hex("00"), sized(2, name))),
    extension("000a", sized(2, hex("0017"))),
    extension("000d", sized(2, hex("0403"))),
    extension("0010", sized(2, sized(1, latin1(protocol)))),
    ...more.map(([type, body]) => extension(type, body)),
  ];
  const body = [hex("0303"), Buffer.alloc(32), hex("00"), sized(2, hex("c02b")), hex("0100"), sized(2, ...extensions)];
  const records = piecesOf(Buffer.concat([hex("01"), sized(3, ...body)]), [recordSize]);
  return Buffer.concat(records.flatMap((record) => [hex("160301"), sized(2, record)]));
}

const label = fc.oneof(
  fc.constantFrom("example", "Test", "*", "", "1", "xn--a", "a".repeat(63), "a".repeat(64), "\x1b[2J", "a\nb", "\xff"),
  fc.stringMatching(/^[a-z_-]{1,62}$/),
);
const hello = fc
  .tuple(
    damaged(fc.array(label, { minLength: 1, maxLength: 5 }).map((labels) => latin1(labels.join(".")))),
    fc.constantFrom("h2", "http/1.1", "http/1.1", "spdy/3"),
    fc.array(fc.tuple(fc.constantFrom("0000", "0005", "0015", "0023", "002b"), someBytes(6)), { maxLength: 1 }),
    fc.constantFrom(16_384, 16_384, 40),
  )
  .map(helloOf);

const OPTIONS = { runs: 200, outcomes: ["certificate", "alert", "closed"] };

fuzz("TLS hellos: each is answered and closed, reaches no upstream, and logs only plain text", OPTIONS, async () => {
  const server = await upstream();
  const box = await startGateway(server.egress, { record: (event) => logged.push(JSON.stringify(event)) });
  const logged = [];
  const port = await box.door(new URL(server.url).host);
  return [
    damaged(hello),
    chunking,
    async (bytes, sizes) => {
      const socket = net.connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => {});
      const answer = received(socket);
      await once(socket, "connect");
      const pieces = piecesOf(bytes, sizes);
      for (const piece of pieces.splice(0, 4))
        await new Promise((sent) => socket.write(piece, () => setImmediate(sent)));
      socket.end(Buffer.concat(pieces));
      const text = await answer;
      expect(server.connections()).toBe(0);
      for (const line of logged.splice(0)) expect(line).toMatch(/^(?:[ -[\]-~]|\\")*$/);
      if (text.startsWith("\x16") && text.includes("Cofferdam")) return "certificate";
      return text.startsWith("\x15") ? "alert" : "closed";
    },
  ];
});
