import { printable } from "../text.ts";

/** Tells the operator, on stderr, of a fault that no client could mend. */
export function report(what: string, error?: unknown): void {
  const cause =
    error instanceof Error ? (/^(Cofferdam|Server)Error$/.test(error.name) ? error.message : error.stack) : error;
  const text = cause === undefined ? what : `${what}: ${cause}`;
  process.stderr.write(`cofferdam: ${text.split("\n").map(printable).join("\n  ")}\n`);
}
