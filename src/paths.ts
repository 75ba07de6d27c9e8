import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** The static C helper. This module sits one level below the package root, as source and as a bundle. */
export const HELPER_PATH = fileURLToPath(new URL("../dist/cofferdam-helper", import.meta.url));

/** Where runs, logs, keys and trust records live. Create anything below it with mode 0700 or 0600. */
export function stateDirectory(): string {
  const { COFFERDAM_HOME, XDG_STATE_HOME } = process.env;
  if (COFFERDAM_HOME) return resolve(COFFERDAM_HOME);
  const base = XDG_STATE_HOME && isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), ".local/state");
  return join(base, "cofferdam");
}

/** Whether `path` is `directory` or lies below it. Both are absolute and normal. */
export function isWithin(path: string, directory: string): boolean {
  return path === directory || path.startsWith(directory === "/" ? "/" : `${directory}/`);
}
