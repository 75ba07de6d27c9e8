/** As much of DER (X.690) as writing two kinds of certificate takes. A general library costs more to load than a run. */

export function tagged(tag: number, ...contents: Uint8Array[]): Buffer {
  const size = contents.reduce((sum, part) => sum + part.length, 0);
  const length = size < 0x80 ? [size] : size < 0x100 ? [0x81, size] : [0x82, size >> 8, size & 255];
  return Buffer.concat([Buffer.of(tag, ...length), ...contents]);
}

export const TRUE = Buffer.of(0x01, 1, 0xff);
export const sequence = (...items: Uint8Array[]) => tagged(0x30, ...items);
export const set = (item: Uint8Array) => tagged(0x31, item);
export const octets = (bytes: Uint8Array) => tagged(0x04, bytes);
export const bits = (bytes: Uint8Array, unused = 0) => tagged(0x03, Buffer.of(unused), bytes);
export const utf8 = (text: string) => tagged(0x0c, Buffer.from(text));
/** The caller gives the shortest two's-complement form. */
export const integer = (bytes: Uint8Array) => tagged(0x02, bytes);

export function objectId(dotted: string): Buffer {
  const [first = 0, second = 0, ...rest] = dotted.split(".").map(Number);
  const groups = [first * 40 + second, ...rest].flatMap((arc) => {
    const bytes = [arc & 0x7f];
    for (let high = arc >> 7; high > 0; high >>= 7) bytes.unshift(0x80 | (high & 0x7f));
    return bytes;
  });
  return tagged(0x06, Buffer.from(groups));
}

/** RFC 5280 asks for two digits of the year until 2050, and four from then on. */
export function time(milliseconds: number): Buffer {
  const digits = new Date(milliseconds).toISOString().replace(/[-:T]|\.\d+/g, "");
  return digits < "2050" ? tagged(0x17, Buffer.from(digits.slice(2))) : tagged(0x18, Buffer.from(digits));
}
