import { inert as plain } from "../src/text.ts";

export { plain };

/** As `plain`, but line breaks and tabs stay. */
export const block = (text: string) => text.replace(/[^\n\t]+/g, (part) => plain(part));

export const count = (n: number, noun: string) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function span(milliseconds: number): string {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (Number.isNaN(seconds)) return "?";
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m`;
  return seconds < 86_400 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/** In UTC, as the log and the command line have it. */
export const clock = (time: string) => plain(time.slice(11, 23));
