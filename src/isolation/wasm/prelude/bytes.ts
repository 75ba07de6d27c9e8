import { call } from "./bridge.ts";

/** What files and standard input give: bytes that, like Node's `Buffer`, turn into their text. */
export class Bytes extends Uint8Array {
  override toString(encoding = "utf8"): string {
    return call("recode", new Uint8Array(this), encoding) as string;
  }
}

export function toBytes(data: unknown, encoding = "utf8"): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  return call("recode", `${data}`, encoding) as Uint8Array;
}

export function concatenate(chunks: Uint8Array[]): Bytes {
  const whole = new Bytes(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}
