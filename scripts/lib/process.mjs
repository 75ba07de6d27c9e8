// What the set-up scripts share. They run before `npm ci`, so they import nothing but Node itself.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = join(fileURLToPath(import.meta.url), "../../..");
export const CLI = join(ROOT, "dist/cofferdam.cjs");
export const IS_ROOT = process.getuid?.() === 0;
export const SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** A failure whose message says all that a person needs. */
export class SetupError extends Error {}

export function onPath(program, path = process.env.PATH ?? SYSTEM_PATH) {
  return path.split(":").some((directory) => existsSync(join(directory, program)));
}

/** Runs a command in the checkout, on this terminal, and throws if it fails. */
export function run([program, ...args], options = {}) {
  const { status, signal, error } = spawnSync(program, args, { cwd: ROOT, stdio: "inherit", ...options });
  if (status === 0) return;
  throw new SetupError(`"${[program, ...args].join(" ")}" failed: ${error?.message ?? signal ?? `exit ${status}`}`);
}

/** Runs a script's body. Gives false, having said why and set the exit code, if set-up failed. */
export async function attempt(body) {
  try {
    await body();
    return true;
  } catch (error) {
    console.error(error instanceof SetupError ? `cofferdam: ${error.message}` : error);
    process.exitCode = 1;
    return false;
  }
}
