import { BadArgument, CofferdamError, type ErrorCode } from "../errors.ts";
import { stateDirectory } from "../paths.ts";

/** A refusal or failure with the HTTP status that tells a client so. Throw one from any route. */
export class ServerError extends Error {
  override readonly name = "ServerError";
  readonly status: number;
  /** In seconds. A 429 or 503 always has it. */
  readonly retryAfter?: number;
  /** The code that the library would have thrown with. */
  readonly kind?: ErrorCode;

  constructor(status: number, message: string, more: { retryAfter?: number; kind?: ErrorCode; cause?: unknown } = {}) {
    super(message, { cause: more.cause });
    this.status = status;
    this.kind = more.kind;
    this.retryAfter = more.retryAfter ?? (status === 429 || status === 503 ? 1 : undefined);
  }

  toJSON(): { code: number; message: string; kind?: ErrorCode } {
    return { code: this.status, message: this.message, kind: this.kind };
  }
}

/** What is another tenant's gets the same words as what never was. */
export function notFound(what: "sandbox" | "run" | "snapshot" | "template", id: string): ServerError {
  const kind = what === "snapshot" ? what : "run";
  return new ServerError(404, `the ${what} ${JSON.stringify(id.slice(0, 100))} was not found`, { kind });
}

const STATUS: Record<ErrorCode, number> = {
  policy: 400,
  file: 400,
  credential: 422,
  egress: 422,
  image: 422,
  workspace: 422,
  approval: 409,
  conflict: 409,
  run: 409,
  snapshot: 409,
  isolation: 500,
  log: 500,
};

export const conflict = (message: string) => new ServerError(409, message, { kind: "run" });

export const withoutState = (text: string) => text.replaceAll(stateDirectory(), "$COFFERDAM_HOME");

/** The words of an error that is not ours may hold anything of the host's, so they go to the server's log alone. */
export function toServerError(error: unknown): ServerError {
  if (error instanceof ServerError) return error;
  if (!(error instanceof CofferdamError)) {
    return new ServerError(500, "the server failed unexpectedly; its log has the cause", { cause: error });
  }
  return new ServerError(error instanceof BadArgument ? 400 : STATUS[error.code], withoutState(error.message), {
    kind: error.code,
    cause: error,
  });
}
