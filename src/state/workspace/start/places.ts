/** Which host paths may be shown to a sandbox at all. */
import { accessSync, constants, existsSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { CofferdamError, errnoOf, messageOf } from "../../../errors.ts";
import { mountTable } from "../../../mount-table.ts";
import { isWithin, stateDirectory } from "../../../paths.ts";
import { printable } from "../../../text.ts";
import { isRoot } from "../files.ts";
import type { Sighting } from "./walk.ts";

type Role = "the workspace" | "mounted";

const KERNEL_TREES = ["/proc", "/sys", "/dev"];

/** Resolves symlinks in as much of the path as exists. */
export function realOf(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return path === "/" ? path : join(realOf(dirname(path)), basename(path));
  }
}

export function isWholeHome(path: string): boolean {
  const homes = [homedir(), "/root", "/home"].map(realOf);
  return homes.some((home) => isWithin(home, path)) || dirname(path) === realOf("/home");
}

/** Why a real path must stay out of a sandbox, and what to do instead. */
export function objectionTo(path: string): { reason: string; fix: string } | undefined {
  const state = realOf(stateDirectory());
  const fix = "Name the project's own directory.";
  if (path === "/") return { reason: "it is the whole machine", fix };
  if (isWholeHome(path)) return { reason: "it holds a whole home directory", fix };
  if (isWithin(path, state)) return { reason: "it is Cofferdam's own state", fix };
  if (isWithin(state, path)) {
    return { reason: `it holds Cofferdam's own state, ${state}`, fix: "Set COFFERDAM_HOME to a directory outside it." };
  }
  if (KERNEL_TREES.some((tree) => isWithin(path, tree)) && !path.startsWith("/dev/shm/")) {
    return { reason: "it belongs to the host's kernel", fix };
  }
  if (path === "/run" || /^\/run\/user(\/\d+)?$/.test(path)) return { reason: "it holds the host's sockets", fix };
  return undefined;
}

export function refusal(role: Role, path: string, { reason, fix }: { reason: string; fix: string }): CofferdamError {
  return new CofferdamError("workspace", `${printable(path)} cannot be ${role}: ${printable(reason)}`, { fix });
}

/**
 * An overlay does not cross a mount point. It would show the directory underneath, which no walk sees, so root's
 * sandboxes get such a place hidden. Without root the kernel refuses the overlay.
 */
export function mountsBelow(role: Role, roots: string[]): Sighting[] {
  const points = new Set(mountTable().map(({ path }) => path));
  return roots.flatMap((root) => {
    const below = [...points].filter((point) => point !== root && isWithin(point, root));
    if (below.length === 0 || isRoot())
      return below.filter(existsSync).map((path) => ({ kind: "closed" as const, path }));
    throw refusal(role, root, {
      reason: `${below[0]} is a mount point, and without root an overlay cannot lie over one`,
      fix: "Unmount it, or name a directory that does not hold it.",
    });
  });
}

/** The real path, if it may serve in that role. */
export function admit(role: Role, path: string): string {
  let real: string;
  try {
    real = realpathSync.native(path);
  } catch (error) {
    const reason = errnoOf(error) === "ENOENT" ? "it does not exist" : messageOf(error);
    throw refusal(role, path, { reason, fix: "Check the path." });
  }
  const objection = objectionTo(real);
  if (objection) throw refusal(role, path, objection);
  return real;
}

export function requireListable(role: Role, path: string): void {
  try {
    accessSync(path, constants.R_OK | constants.X_OK);
  } catch {
    throw refusal(role, path, { reason: "you may not list it", fix: "Check its owner and mode." });
  }
}

export function admitWorkspace(given: string): string {
  const path = admit("the workspace", given);
  if (!statSync(path).isDirectory()) {
    throw refusal("the workspace", given, { reason: "it is not a directory", fix: "Name the project's directory." });
  }
  requireListable("the workspace", path);
  return path;
}
