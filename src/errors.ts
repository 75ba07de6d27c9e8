/** Which part refused or failed. Stable, so that callers can branch on it. */
export type ErrorCode =
  | "policy"
  | "isolation"
  | "egress"
  | "credential"
  | "approval"
  | "workspace"
  | "conflict"
  | "log"
  | "run"
  | "file"
  | "image"
  | "snapshot";

/** A failure or refusal of Cofferdam's own. The message gives the cause and ends with what to do, where known. */
export class CofferdamError extends Error {
  override readonly name = "CofferdamError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options: { fix?: string | readonly string[]; cause?: unknown } = {}) {
    super([message, options.fix ?? []].flat().join("\n  "), { cause: options.cause });
    this.code = code;
  }
}

/** What the caller gave is at fault, whatever state the run is in. A server answers it with a 400. */
export class BadArgument extends CofferdamError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `ENOENT`-style code of a system error. */
export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** Whether a write failed for want of room: here, in the helper, or in what led to the error. */
export function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  const isNamed = /No space left on device|quota exceeded/i.test(error.message);
  return isNamed || ["ENOSPC", "EDQUOT"].includes(errnoOf(error) ?? "") || isDiskFull(error.cause);
}

/** Any write can meet a full disk, so those that have no words of their own for it get these. */
export function nameFullDisk(error: unknown, directory: string): unknown {
  if (error instanceof CofferdamError || !isDiskFull(error)) return error;
  return new CofferdamError("run", `the disk is full: ${messageOf(error)}`, {
    fix: `Free some space. Runs, images and snapshots are kept in ${directory}`,
    cause: error,
  });
}
