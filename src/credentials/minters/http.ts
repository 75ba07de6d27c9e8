import type * as z from "zod/mini";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { type HostRequest, hostRequest } from "../../host-request.ts";
import { printable } from "../../text.ts";
import { mask, Secrets } from "../scrubber.ts";

export interface Call extends HostRequest {
  /** What the call carries that a server might echo in an error. */
  secrets: string[];
}

export interface Reply {
  status: number;
  text: string;
  /** An error that quotes the server's own explanation. */
  failure(fix: string): CofferdamError;
  /** The JSON of a success, or throws `failure(fix)`. */
  json<Schema extends z.ZodMiniType>(schema: Schema, fix: string): z.output<Schema>;
}

/** Calls a credential's provider, named `service` in errors. It throws only when no answer comes. */
export async function callService(service: string, url: URL, { secrets, ...request }: Call): Promise<Reply> {
  const where = `${service} at ${url.origin}`;
  const { status, text } = await hostRequest(url, request).catch((error) => {
    throw new CofferdamError("credential", `cannot reach ${where}: ${messageOf(error) || errnoOf(error)}`, {
      fix: /certificate/i.test(messageOf(error))
        ? "If it has a private CA, name that file under the minter's `ca`."
        : "Check the address, and that this machine can reach it.",
    });
  });
  const failure = (fix: string) => {
    const said = mask(text, [new Secrets(...secrets)]);
    const brief = printable(said.slice(0, 600).replace(/\s+/g, " ").trim());
    return new CofferdamError("credential", `${where} answered ${status} for ${url.pathname}: ${brief}`, { fix });
  };
  return {
    status,
    text,
    failure,
    json(schema, fix) {
      if (status >= 300) throw failure(fix);
      try {
        return schema.parse(JSON.parse(text));
      } catch {
        // A success may hold a token, so it is never quoted.
        throw new CofferdamError("credential", `${where} gave an unexpected answer for ${url.pathname}`, { fix });
      }
    },
  };
}

/** A path below a service's root, which may have a path of its own. */
export function below(root: string, path: string): URL {
  return new URL(`${root.replace(/\/+$/, "")}/${path}`);
}

/** RFC 6749, section 2.3.1. */
export function clientLogin(id: string, secret: string): string {
  return btoa(`${encodeURIComponent(id)}:${encodeURIComponent(secret)}`);
}
