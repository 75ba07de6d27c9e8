import { CofferdamError, isDiskFull, messageOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { printable } from "../../text.ts";

const LONGEST_MESSAGE = 600;

/** The message may quote a registry or an archive. */
export function imageError(message: string, fix: string, cause?: unknown): CofferdamError {
  return new CofferdamError("image", printable(message.slice(0, LONGEST_MESSAGE)), { fix, cause });
}

/** Any error as one of ours. A full disk is named as such, whatever it interrupted. */
export function explain(error: unknown, what: string, fix: string): CofferdamError {
  if (error instanceof CofferdamError) return error;
  if (!isDiskFull(error)) return imageError(`${what}: ${messageOf(error)}`, fix, error);
  const room = "Make room with cofferdam image prune --all, or set COFFERDAM_HOME to a larger disk.";
  return imageError(`the disk that holds ${stateDirectory()} is full`, room, error);
}
