/** The forms that a secret takes on its way out. */

export interface Form {
  text: string;
  /** How many of its characters in a row count as the secret: so many that they never occur by chance. */
  least: number;
}

/** No form's `least` is below this. */
export const SHORTEST = 20;
/** Nor above this. */
export const LONGEST = 72;
/** Where each character is spelled out, this many of them count. */
const SPELLED = 12;

/** As part of a longer text, a secret is encoded in one of several ways, by where it starts. */
function inGroups(secret: string, bits: 5 | 6, alphabet: string): Form[] {
  return Array.from({ length: bits === 6 ? 3 : 5 }, (_, before) => {
    let text = "";
    let value = 0;
    let held = (before * 8) % bits;
    // The first character would depend on what comes before.
    const skipped = held ? 1 : 0;
    for (let index = 0; index < secret.length; index++) {
      value = (value << 8) | secret.charCodeAt(index);
      for (held += 8; held >= bits; held -= bits) text += alphabet[(value >> (held - bits)) & (alphabet.length - 1)];
    }
    return { text: text.slice(skipped), least: SHORTEST };
  });
}

const LETTERS = "abcdefghijklmnopqrstuvwxyz";
const BASE64 = `${LETTERS.toUpperCase()}${LETTERS}0123456789+/`;

/** Letter case is never compared. A part is enough, so a line break or base64's URL alphabet hides nothing. */
export function formsOf(secret: string): Form[] {
  const hex = Buffer.from(secret).toString("hex");
  const spelled = (prefix: string) => ({
    text: hex.replace(/../g, `${prefix}$&`),
    least: (prefix.length + 2) * SPELLED,
  });
  return [
    { text: secret, least: SHORTEST },
    { text: [...secret].reverse().join(""), least: SHORTEST },
    { text: hex, least: SHORTEST },
    { text: secret.replace(/./g, "$&\0"), least: 2 * SHORTEST - 1 },
    ...["%", " ", "\\x", "\\u00"].map(spelled),
    ...inGroups(secret, 6, BASE64),
    ...inGroups(secret, 5, `${LETTERS}234567`),
  ];
}
