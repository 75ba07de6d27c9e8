import { encode } from "../bytes.ts";

export type Word = string | number | Uint8Array;

/** A list as native/words.c reads it: a count, then each word's size, its bytes and a NUL. */
export function encodeWords(words: readonly Word[]): Buffer {
  const parts = words.map((word) => (word instanceof Uint8Array ? word : encode(String(word))));
  const list = Buffer.alloc(parts.reduce((size, part) => size + part.length + 5, 4));
  let at = list.writeUInt32LE(parts.length);
  for (const part of parts) {
    at = list.writeUInt32LE(part.length, at);
    list.set(part, at);
    at += part.length + 1;
  }
  return list;
}
