import { createHash } from "node:crypto";
import type { Readable } from "node:stream";
import type { Scrubber } from "../../policy/ports.ts";
import { Refused } from "../refusal.ts";
import { groupHeaders, type Headers, type RawHeaders } from "./message.ts";
import { scrubWhole, unreadable } from "./scrub.ts";

/** RFC 6455, section 1.3. */
const ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const [FINAL, RESERVED, CONTROL, MASKED] = [0x80, 0x70, 0x08, 0x80];
/** A longer frame is passed on as several fragments, so that it is never held whole. */
const MAX_FRAGMENT = 256 * 1024;

/** Bytes go unread only to a server that shows it is now speaking WebSocket, and so will not take them for requests. */
export function checkHandshake(asked: Headers, raw: RawHeaders, isRead: boolean): void {
  const headers = groupHeaders(raw);
  const accept = createHash("sha1").update(`${asked["sec-websocket-key"]}${ACCEPT_SUFFIX}`).digest("base64");
  if (String(headers.upgrade).toLowerCase() !== "websocket" || headers["sec-websocket-accept"] !== accept) {
    throw new Refused({ reason: "the server switched to something other than a WebSocket", status: 502 });
  }
  if (isRead && headers["sec-websocket-extensions"]) throw unreadable("its WebSocket uses an extension");
}

function frame(first: number, payload: Buffer): Buffer {
  const size = payload.length;
  const length =
    size < 126 ? [size] : size < 0x1_0000 ? [126, size >> 8, size] : [127, 0, 0, 0, 0, 0, size >> 16, size >> 8, size];
  return Buffer.concat([Buffer.of(first, ...length), payload]);
}

/** Gives a function that reads exactly so many bytes, or undefined at the end. */
function exactReader(source: Readable): (size: number) => Promise<Buffer | undefined> {
  const chunks = source.iterator({ destroyOnReturn: false });
  let rest: Buffer = Buffer.alloc(0);
  return async (size) => {
    const parts = [rest];
    for (let have = rest.length; have < size; ) {
      const { value, done } = await chunks.next();
      if (done) return undefined;
      parts.push(value);
      have += value.length;
    }
    const all = parts.length > 1 ? Buffer.concat(parts) : rest;
    rest = all.subarray(size);
    return all.subarray(0, size);
  };
}

/** A server's frames with every message scrubbed, however it is split into fragments. */
export async function* scrubFrames(source: Readable, scrubber: Scrubber): AsyncGenerator<Buffer> {
  const read = exactReader(source);
  const scrub = scrubber.messages();
  for (let head = await read(2); head; head = await read(2)) {
    const [first = 0, short = 0] = head;
    if (first & RESERVED || short & MASKED) throw unreadable("a WebSocket frame is masked or compressed");
    const long = await read(short === 127 ? 8 : short === 126 ? 2 : 0);
    if (!long) return;
    let left = short === 127 ? Number(long.readBigUInt64BE()) : short === 126 ? long.readUInt16BE() : short;
    let opcode = first & 0x0f;
    if (first & CONTROL && left > 125) throw unreadable("a WebSocket control frame is too long");
    do {
      const piece = await read(Math.min(left, MAX_FRAGMENT));
      if (!piece) return;
      left -= piece.length;
      const last = left === 0 && (first & FINAL) !== 0;
      // A control frame may come between a message's fragments.
      if (first & CONTROL) yield frame((first & FINAL) | opcode, scrubWhole(scrubber, piece));
      else yield frame((last ? FINAL : 0) | opcode, scrub(piece, last));
      opcode = 0;
    } while (left > 0);
  }
}

/** Gives a function that takes a client's bytes, however they are split, and hands on its frames' unmasked payloads. */
export function readMessages(see: (piece: Buffer) => void): (bytes: Buffer) => void {
  const head = Buffer.alloc(14);
  let [filled, left, offset] = [0, 0, 0];
  const maskAt = () => ({ 126: 4, 127: 10 })[head.readUInt8(1) & ~MASKED] ?? 2;
  const headSize = () => (filled < 2 ? 2 : maskAt() + (head.readUInt8(1) & MASKED ? 4 : 0));
  return (bytes) => {
    for (let at = 0; at < bytes.length; ) {
      if (left === 0) {
        head[filled++] = bytes.readUInt8(at++);
        if (filled < headSize()) continue;
        const short = head.readUInt8(1) & ~MASKED;
        left = short === 127 ? Number(head.readBigUInt64BE(2)) : short === 126 ? head.readUInt16BE(2) : short;
        head.fill(0, filled);
        [filled, offset] = [0, 0];
        continue;
      }
      const piece = Buffer.from(bytes.subarray(at, at + left));
      const mask = head.subarray(maskAt());
      for (let n = 0; n < piece.length; n++) piece[n] = (piece[n] as number) ^ (mask[offset++ & 3] as number);
      left -= piece.length;
      at += piece.length;
      see(piece);
    }
  };
}
