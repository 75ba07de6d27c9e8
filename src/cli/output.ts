import { once } from "node:events";
import { printable } from "../text.ts";

/** Our own words go to stderr. A message may quote a sandbox, so only its line breaks are left as they are. */
export function complain(message: string): void {
  process.stderr.write(`cofferdam: ${message.split("\n").map(printable).join("\n")}\n`);
}

/** JSON that is safe on a terminal: `JSON.stringify` leaves 8-bit controls and invisible characters as they are. */
export function toJson(value: unknown): string {
  return JSON.stringify(value).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );
}

/** Prints lines as fast as they are read, and stops when the reader goes. Any may quote a sandbox, so all are escaped. */
export const printLines = (lines: Iterable<string>) => print(lines, printable);

/** For text of our own, and for a patch, whose bytes must stay as they are. */
export const printVerbatim = (texts: Iterable<string>) => print(texts, String);

async function print(texts: Iterable<string>, change: (text: string) => string): Promise<void> {
  for (const text of texts) {
    if (process.stdout.write(`${change(text)}\n`)) continue;
    try {
      await once(process.stdout, "drain");
    } catch {
      return;
    }
  }
}

export const count = (n: number, one: string, many = `${one}s`) => `${n} ${n === 1 ? one : many}`;

export function some(names: string[], most: number): string {
  const rest = names.length - most;
  return printable(names.slice(0, most).join(", ")) + (rest > 0 ? ` and ${rest} more` : "");
}

export function table(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}
