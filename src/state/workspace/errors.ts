import { existsSync } from "node:fs";
import { relative } from "node:path";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { printable } from "../../text.ts";
import { journalOf } from "./apply/recovery.ts";
import type { State } from "./state.ts";
import type { Conflict } from "./types.ts";

const LISTED = 20;

/** `apply` found changes on the host that it cannot combine with the sandbox's. It changed nothing. */
export class ConflictError extends CofferdamError {
  /** Paths are relative to the workspace. */
  readonly conflicts: Conflict[];
  /** Whether `keepBoth` would get past them all. */
  readonly canKeepBoth: boolean;

  constructor(workspace: string, found: Conflict[], canKeepBoth: boolean) {
    const conflicts = found.map(({ path, reason }) => ({ path: relative(workspace, path) || ".", reason }));
    const lines = conflicts.slice(0, LISTED).map(({ path, reason }) => printable(`${path}: ${reason}`));
    if (conflicts.length > LISTED) lines.push(`and ${conflicts.length - LISTED} more`);
    super("conflict", ["nothing was applied, because of conflicts with the host", ...lines].join("\n  "), {
      fix: canKeepBoth
        ? "Name the other paths to apply only those, or pass --keep-both to get the sandbox's versions as NAME.sandbox."
        : "Settle that on the host, then apply again.",
    });
    this.conflicts = conflicts;
    this.canKeepBoth = canKeepBoth;
  }
}

const CAUSES: Record<string, string> = {
  EACCES: "permission denied",
  ENOSPC: "the disk is full",
  EROFS: "the file system is read-only",
  EXDEV: "it lies on another mount than the workspace",
  ENOENT: "it does not exist",
};

export function applyFailure({ directory, state }: { directory: string; state: State }, cause: unknown): Error {
  if (cause instanceof CofferdamError) return cause;
  const { path = "" } = cause as { path?: string };
  const place = path.startsWith("/") && !path.startsWith("/proc/") ? path : state.path;
  const reason = printable(`${place}: ${CAUSES[errnoOf(cause) ?? ""] ?? messageOf(cause)}`);
  const outcome = existsSync(journalOf(directory))
    ? "The apply is unfinished. Fix that, and the next command completes or undoes it."
    : "Nothing was applied. Fix that, then apply again.";
  return new CofferdamError("workspace", `cannot apply to ${reason}`, { fix: outcome, cause });
}
