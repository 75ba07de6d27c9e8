/** One file's part of a patch, in git's format. */
import { createHash } from "node:crypto";
import { deflateSync } from "node:zlib";
import { decode, encode } from "../../../bytes.ts";
import { printable } from "../../../text.ts";
import type { HashName } from "../git/index-file.ts";
import { type Edit, findEdits, isBinary, linesOf } from "./lines.ts";

const CONTEXT = 3;
const TEXT_LIMIT = 16 << 20;
const BASE85 = Buffer.from("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~");
const LINE_SIZES = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/** What acts on a terminal, reorders or hides text, or is not UTF-8. */
const UNSAFE = /(?![\t\n\f]|\r\n)[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;

export interface Side {
  mode: "100644" | "100755" | "120000";
  /** Undefined when it is too large for a patch. */
  data: Buffer | undefined;
}

function quote(name: string): string {
  const escaped = name.replace(/["\\\p{C}\p{Zl}\p{Zp}]/gu, (character) => {
    if (character === '"' || character === "\\") return `\\${character}`;
    return [...encode(character)].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("");
  });
  return escaped === name && !name.endsWith(" ") ? name : `"${escaped}"`;
}

function hunks(before: string[], after: string[]): string {
  const groups: Edit[][] = [];
  for (const edit of findEdits(before, after)) {
    const group = groups.at(-1);
    if (group && edit.start - (group.at(-1)?.end ?? 0) <= 2 * CONTEXT) group.push(edit);
    else groups.push([edit]);
  }
  const mark = (sign: string, lines: string[]) =>
    lines.map((line) => sign + (line.endsWith("\n") ? line : `${line}\n\\ No newline at end of file\n`)).join("");
  const range = (start: number, count: number) =>
    count === 1 ? `${start + 1}` : `${count ? start + 1 : start},${count}`;
  let [text, shift] = ["", 0];
  for (const group of groups) {
    const first = Math.max(0, (group[0]?.start ?? 0) - CONTEXT);
    let [body, at, growth] = ["", first, 0];
    for (const { start, end, lines } of group) {
      body += mark(" ", before.slice(at, start)) + mark("-", before.slice(start, end)) + mark("+", lines);
      growth += lines.length - (end - start);
      at = end;
    }
    const trailing = before.slice(at, at + CONTEXT);
    const count = at + trailing.length - first;
    text += `@@ -${range(first, count)} +${range(first + shift, count + growth)} @@\n${body}${mark(" ", trailing)}`;
    shift += growth;
  }
  // Line by line, because one byte that is not UTF-8 makes decoding slow.
  return text.replace(/[^\n]+/g, (line) => decode(Buffer.from(line, "latin1")));
}

function literal(data: Buffer): string {
  const packed = deflateSync(data, { level: 1 });
  const padded = Buffer.concat([packed, Buffer.alloc(3)]);
  const text = Buffer.alloc(Math.ceil(packed.length / 52) * 67);
  let end = 0;
  for (let line = 0; line < packed.length; line += 52) {
    const size = Math.min(52, packed.length - line);
    text[end++] = LINE_SIZES.charCodeAt(size - 1);
    for (let at = line; at < line + size; at += 4, end += 5) {
      let value = padded.readUInt32BE(at);
      for (let digit = 4; digit >= 0; digit--, value = Math.floor(value / 85))
        text[end + digit] = BASE85[value % 85] ?? 0;
    }
    text[end++] = 10;
  }
  return `literal ${data.length}\n${text.toString("latin1", 0, end)}\n`;
}

/**
 * Text that is unsafe to show goes in as a binary patch, after its hunks as escaped comments. So one stray byte can
 * neither act on the reader's terminal nor hide a change from them.
 */
export function formatFile(
  name: string,
  old: Side | undefined,
  next: Side | undefined,
  hash: HashName,
  binary: boolean,
) {
  const [a, b] = [quote(`a/${name}`), quote(`b/${name}`)];
  let header = `diff --git ${a} ${b}\n`;
  if (!old) header += `new file mode ${next?.mode}\n`;
  else if (!next) header += `deleted file mode ${old.mode}\n`;
  else if (old.mode !== next.mode) header += `old mode ${old.mode}\nnew mode ${next.mode}\n`;
  const [from, to] = [old ? a : "/dev/null", next ? b : "/dev/null"];
  const named = `Binary files ${from} and ${to} differ\n`;
  const [before, after] = [old ? old.data : Buffer.of(), next ? next.data : Buffer.of()];
  if (!before || !after) return header + named;
  if (old && next && before.equals(after)) return old.mode === next.mode ? "" : header;

  const idOf = (side: Side | undefined, data: Buffer) => {
    const id = createHash(hash).update(`blob ${data.length}\0`).update(data).digest("hex");
    return side ? id : "0".repeat(id.length);
  };
  const ids = [idOf(old, before), idOf(next, after)];
  const index = (length?: number) =>
    `index ${ids.map((id) => id.slice(0, length)).join("..")}${old?.mode === next?.mode ? ` ${old?.mode}` : ""}\n`;
  if (before.equals(after)) return header + index(7);
  const label = (side: string) => (side.includes(" ") ? `${side}\t` : side);
  const looksText = [before, after].every((data) => data.length <= TEXT_LIMIT && !isBinary(data.subarray(0, 8000)));
  const text = looksText ? `--- ${label(from)}\n+++ ${label(to)}\n${hunks(linesOf(before), linesOf(after))}` : "";
  const shown = text.replace(UNSAFE, (character) => {
    const [byte = 0] = encode(character);
    return /\p{Cs}/u.test(character) ? `\\x${byte.toString(16)}` : printable(character);
  });
  if (text && (shown === text || !binary)) return header + index(7) + shown;
  const comment = shown.replace(/[^\n]*\n/g, "# $&");
  return comment + header + index() + (binary ? `GIT binary patch\n${literal(after)}` : named);
}
