import { ESCAPED_BYTE, encode } from "../bytes.ts";

export type Word = string | number | Uint8Array;

/** Gives their size in all, and then each list as native/words.c reads it: a count, then each word's size, its bytes and a NUL. */
export function encodePart(lists: readonly (readonly Word[])[]): Buffer {
  let size = 4 * lists.length;
  // Nearly every word is plain text, which is written in place.
  const prepare = (word: Word) => {
    const part = typeof word === "object" ? word : ESCAPED_BYTE.test(`${word}`) ? encode(`${word}`) : `${word}`;
    size += Buffer.byteLength(part) + 5;
    return part;
  };
  const prepared = lists.map((words) => words.map(prepare));
  const bytes = Buffer.alloc(4 + size);
  let at = bytes.writeUInt32LE(size);
  for (const words of prepared) {
    at = bytes.writeUInt32LE(words.length, at);
    for (const word of words) {
      if (typeof word === "object") bytes.set(word, at + 4);
      const length = typeof word === "object" ? word.length : bytes.write(word, at + 4);
      at = bytes.writeUInt32LE(length, at) + length + 1;
    }
  }
  return bytes;
}

/** One list, with no size before it. */
export const encodeWords = (words: readonly Word[]): Buffer => encodePart([words]).subarray(4);
