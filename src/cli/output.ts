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

/** Prints lines as fast as they are read, and stops when the reader goes. */
export async function printLines(lines: Iterable<string>): Promise<void> {
  for (const line of lines) {
    if (process.stdout.write(`${line}\n`)) continue;
    try {
      await once(process.stdout, "drain");
    } catch {
      return;
    }
  }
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
