import { readFileSync } from "node:fs";
import { fields } from "../bytes.ts";

/** The last words of our command line, as they were given. Node itself replaces bytes that are not UTF-8. */
export function asGiven(lastWords: string[]): string[] {
  if (!lastWords.some((word) => word.includes("\ufffd"))) return lastWords;
  return fields(readFileSync("/proc/self/cmdline")).slice(-lastWords.length);
}
