/** Reading and editing a file's bytes for a model. */
import { isUtf8 } from "node:buffer";
import { CofferdamError } from "../errors.ts";

/** Characters of a file, a list or a patch in one result. */
export const PAGE = 32_000;
export const LARGEST_FILE = 16 << 20;
const IMAGES = { png: /^\x89PNG\r\n/, jpeg: /^\xff\xd8\xff/, gif: /^GIF8[79]a/, webp: /^RIFF.{4}WEBP/s };

export function imageTypeOf(bytes: Buffer): string | undefined {
  const found = Object.entries(IMAGES).find(([, magic]) => magic.test(bytes.toString("latin1", 0, 12)));
  return found && `image/${found[0]}`;
}

/** Undefined for a binary file. */
export function textOf(bytes: Buffer): string | undefined {
  const mark = bytes.toString("hex", 0, 2);
  if (mark === "fffe" || mark === "feff")
    return new TextDecoder(mark === "fffe" ? "utf-16le" : "utf-16be").decode(bytes);
  return bytes.includes(0) ? undefined : new TextDecoder().decode(bytes);
}

/** Whole lines from line `offset` on, and a last line that says where to go on if they are not all. */
export function pageOfLines(text: string, offset: number, limit = Infinity): { text: string; nextOffset?: number } {
  const after = (position: number) => text.indexOf("\n", position) + 1 || text.length;
  let [start, line] = [0, 1];
  for (; line < offset && start < text.length; line++) start = after(start);
  if (start === text.length && offset > 1) {
    throw new CofferdamError("file", `there are only ${line - 1} lines`, { fix: "Give a lower offset." });
  }
  let end = start;
  for (; end < text.length && line - offset < limit && (end === start || after(end) - start <= PAGE); line++) {
    end = after(end);
  }
  const excess = end - start - PAGE;
  const cut = excess > 0 ? `\n[${excess} more characters of line ${offset} are cut. Read them with a program.]\n` : "";
  const shown = text.slice(start, Math.min(end, start + PAGE)).replace(/\p{Surrogate}$/u, "") + cut;
  if (end === text.length) return { text: shown };
  return {
    text: `${shown}[${text.length - end} more characters follow. Go on with offset ${line}.]`,
    nextOffset: line,
  };
}

/** Works on bytes, so whatever is not replaced stays as it was, in any encoding. */
export function replaceIn(bytes: Buffer, old: string, next: string, all: boolean): { bytes: Buffer; count: number } {
  if (bytes.includes(0)) throw new CofferdamError("file", "it is binary or UTF-16", { fix: "Edit it with a program." });
  if (/\P{ASCII}/u.test(old + next) && !isUtf8(bytes)) {
    throw new CofferdamError("file", "it is not UTF-8, so only ASCII can be written in its encoding", {
      fix: "Edit it with a program.",
    });
  }
  const source = bytes.toString("latin1");
  // Models write line feeds, whatever the file has.
  const isCrlf = source.includes("\r\n") && !/(?<!\r)\n/.test(source);
  const asInFile = (text: string) => Buffer.from(isCrlf ? text.replace(/\r?\n/g, "\r\n") : text).toString("latin1");
  const [needle, replacement] = [asInFile(old), asInFile(next)];
  const parts = source.split(needle);
  const count = parts.length - 1;
  if (count === 0) {
    throw new CofferdamError("file", "old_text is not in the file", { fix: "Copy it exactly, with its white space." });
  }
  if (!all && source.indexOf(needle) !== source.lastIndexOf(needle)) {
    throw new CofferdamError("file", "old_text is in the file more than once", {
      fix: "Include more of the text around it, or set replace_all.",
    });
  }
  if (count * (replacement.length - needle.length) > LARGEST_FILE) {
    throw new CofferdamError("file", "the file would grow by over 16 MiB", { fix: "Edit it with a program." });
  }
  return { bytes: Buffer.from(parts.join(replacement), "latin1"), count };
}
