/** Shows control and invisible characters as escapes, so that text from a sandbox cannot act on a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u{${code}}`;
  });
}

/** As `printable`, for what a person is to judge. Other characters draw nothing too, and could hide a difference or carry data. */
export function inert(text = ""): string {
  const hidden = /[\p{Default_Ignorable_Code_Point}\p{Cs}]/gu;
  return printable(text).replace(hidden, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** One shell word, for commands that we suggest and a person may paste. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${printable(text).replaceAll("'", "'\\''")}'`;
}
