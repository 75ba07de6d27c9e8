/** Which sandbox and port a request is for, and the way in. */
import type { Context } from "hono";
import * as z from "zod/mini";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { Env, Services } from "../app.ts";
import { ServerError, withoutState } from "../errors.ts";
import type { Entered, Hosted } from "../fleet/types.ts";
import type { Caller } from "../http/auth.ts";
import { preferCharts } from "./pythons.ts";

/** Where E2B's own daemon would listen. */
export const ENVD_PORT = 49_983;

export interface Target {
  id: string;
  port: number;
  /** It was named as `PORT-ID.domain`, and so has an origin of its own. */
  byHost: boolean;
}

/** A sandbox's own name wins over the headers, so that its page can reach nothing else under that origin. */
export function targetOf(c: Context<Env>): Target | undefined {
  const { headers } = c.env.incoming;
  const named = /^(\d{1,5})-([\da-f]{20})\./.exec(headers.host?.toLowerCase() ?? "");
  const id = named?.[2] ?? c.req.header("e2b-sandbox-id");
  if (id === undefined) return undefined;
  const digits = named?.[1] ?? c.req.header("e2b-sandbox-port") ?? `${ENVD_PORT}`;
  const port = Number(digits);
  if (/^\d+$/.test(digits) && port >= 1 && port <= 65_535) return { id, port, byHost: named !== null };
  throw new ServerError(400, "the sandbox's port must be from 1 to 65535");
}

/** E2B's packages take a 502 to mean that the sandbox does not run. */
export async function enter({ fleet }: Services, caller: Caller, id: string): Promise<Entered> {
  const entered = await fleet.enter(caller, id).catch((error) => {
    throw [404, 409].includes(error?.status) ? new ServerError(502, error.message) : error;
  });
  if (entered.box.capabilities.programs === "linux") return entered;
  throw new ServerError(501, `the ${entered.box.isolation} tier runs no Linux programs, which E2B's API needs`);
}

/** For a request that was under way when the run ended. */
export async function gone(box: Sandbox): Promise<ServerError> {
  const { ending, detail } = await box.ended;
  const why = ending === "closed" ? "was killed or paused" : `has ended: ${detail ?? ending}`;
  return new ServerError(502, `the sandbox ${withoutState(why)}`);
}

/** The kernel passes at most 128 KiB in one variable. */
export const variablesSchema = z.record(
  z.string().check(z.regex(/^[^=\0]+$/, "is no variable's name")),
  z.string().check(z.regex(/^[^\0]*$/, "holds a NUL"), z.maxLength(100_000)),
);

/** For every program that a client starts. As on E2B, the home is where commands start and relative paths lead. */
export function environmentOf({ data, inside }: Hosted, { direct }: Sandbox): Record<string, string> {
  // What an image installed for its root lies in root's own home.
  const home = direct.isRoot ? undefined : { HOME: inside };
  const path = direct.hostPath ? { PATH: preferCharts(direct.hostPath) } : undefined;
  // Debian's pip would otherwise refuse to install anything.
  const usual = { E2B_SANDBOX: "true", PIP_BREAK_SYSTEM_PACKAGES: "1" };
  return { ...home, ...path, ...usual, ...(data.envVars as Record<string, string> | undefined) };
}
