/** File names and arguments are bytes. Here a byte that is not UTF-8 is the lone surrogate U+DC00 + byte, so that none is lost. */
import { isUtf8 } from "node:buffer";

export const ESCAPED_BYTE = /([\udc80-\udcff])/u;

export function decode(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const size = [1, 2, 3, 4].find((count) => isUtf8(bytes.subarray(at, at + count)));
    text += size ? bytes.toString("utf8", at, at + size) : String.fromCharCode(0xdc00 + bytes.readUInt8(at));
    at += size ?? 1;
  }
  return text;
}

export function encode(text: string): Buffer {
  if (!ESCAPED_BYTE.test(text)) return Buffer.from(text);
  const parts = text.split(ESCAPED_BYTE);
  return Buffer.concat(parts.map((part, n) => (n % 2 ? Buffer.of(part.charCodeAt(0) - 0xdc00) : Buffer.from(part))));
}

/** The fields of a list in which each ends with a NUL. */
export function fields(bytes: Buffer): string[] {
  const list: string[] = [];
  for (let at = 0, end = bytes.indexOf(0); end >= 0; at = end + 1, end = bytes.indexOf(0, at)) {
    list.push(decode(bytes.subarray(at, end)));
  }
  return list;
}

/** For bytes that may be kept. A view keeps all of its buffer alive, and a sender can make that far larger than it. */
export function compact(bytes: Buffer): Buffer {
  if (bytes.buffer.byteLength <= 4 * bytes.length + 256) return bytes;
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  bytes.copy(copy);
  return copy;
}

export function toFields(list: Iterable<string>): Buffer {
  return encode([...list].map((field) => `${field}\0`).join(""));
}
