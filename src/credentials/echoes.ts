/** The spellings in which an upstream may send a secret back. */

/** Shorter pieces of an encoded secret would turn up in ordinary text. */
const SHORTEST_ENCODED = 6;

function hex(character: string, digits: number): string {
  return character.charCodeAt(0).toString(16).padStart(digits, "0");
}

function json(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

function percent(text: string, escaped: RegExp): string[] {
  const bytes = Buffer.from(text).toString("latin1");
  const upper = bytes.replace(escaped, (byte) => `%${hex(byte, 2).toUpperCase()}`);
  return [upper, upper.replace(/%../g, (code) => code.toLowerCase()), upper.replaceAll("%20", "+")];
}

const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;" };

/** Encoders disagree on which characters they escape, and in which letter case. */
function escapes(text: string): string[] {
  const unicode = (escaped: RegExp) => json(text).replace(escaped, (character) => `\\u${hex(character, 4)}`);
  return [
    text,
    json(text),
    json(text).replaceAll("/", "\\/"),
    unicode(/[^ -~]/g), // Python
    unicode(/[<>&]/g), // Go
    unicode(/[<>&=']/g), // Gson
    unicode(/[<>&+'`]|[^ -~]/g).replace(/(?<=\\u)[\da-f]{4}/g, (code) => code.toUpperCase()), // .NET
    ...[/[^\w.~-]/g, /[^\w.~/-]/g, /[^\w.*-]/g, /[^\w.~!*'()-]/g].flatMap((escaped) => percent(text, escaped)),
    ...["'", "&#39;", "&#x27;"].map((quote) => text.replace(/[&<>"']/g, (character) => ENTITIES[character] ?? quote)),
  ];
}

/** For each of the three places where a secret can start in a base64 group, the characters that it alone decides. */
function base64Cores(secret: Buffer): string[] {
  return [0, 1, 2].flatMap((offset) => {
    const shifted = Buffer.concat([Buffer.alloc(offset), secret]);
    const [start, end] = [Math.ceil((offset * 4) / 3), Math.floor((shifted.length * 4) / 3)];
    return [shifted.toString("base64").slice(start, end), shifted.toString("base64url").slice(start, end)];
  });
}

/** Each spelling, with the character that blanks it and leaves its encoding valid. */
export function echoesOf(secret: string): Map<string, string> {
  const bytes = Buffer.from(secret);
  const digits = bytes.toString("hex");
  const blanked = (blank: string, spellings: string[]) => spellings.map((text) => [text, blank] as const);
  const encoded = [
    ...blanked("A", base64Cores(bytes).flatMap(escapes)),
    ...blanked("0", [digits, digits.toUpperCase()]),
  ];
  return new Map([...encoded.filter(([text]) => text.length >= SHORTEST_ENCODED), ...blanked("*", escapes(secret))]);
}
