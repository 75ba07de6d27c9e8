import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Every file below a directory that this user can read, as one text. A live sandbox keeps a few to itself. */
export function textBelow(path: string): string {
  try {
    const entries = readdirSync(path, { withFileTypes: true });
    const read = (entry) => (entry.isFile() ? readFileSync(join(path, entry.name), "latin1") : "");
    return entries.map((entry) => (entry.isDirectory() ? textBelow(join(path, entry.name)) : read(entry))).join("\n");
  } catch (error) {
    if (error.code === "EACCES" && error.syscall === "scandir") return "";
    throw error;
  }
}

/**
 * A script that prints a sandbox's environment, its processes' and every file that was made for it or by it. The host's
 * own directories, such as a toolchain in the home, are older than the test and are passed over.
 */
export const PRINT_EVERYTHING = `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
  find ~ /tmp /etc /run . ! -newermt @${Math.floor(Date.now() / 1000) - 1} -prune -o -type f -exec cat {} +`;
