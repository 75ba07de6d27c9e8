/** Cofferdam's own API. Every route is mounted from the one table, so none can miss its key, its role or its tenant. */

import type { Context } from "hono";
import * as z from "zod/mini";
import { FRAMES, type Name, placeOf, ROUTES, type Route } from "../../client/wire/routes.ts";
import { formatKeyPath, parseWith } from "../../policy/problems.ts";
import type { App, Env, Services } from "../app.ts";
import { ServerError } from "../errors.ts";
import { readJson } from "../http/body.ts";
import { json } from "../http/reply.ts";
import type { Call, Handlers } from "./call.ts";
import { evidence } from "./evidence.ts";
import { openApi } from "./openapi.ts";
import { oversight } from "./oversight.ts";
import { running } from "./running.ts";
import { sessions } from "./sessions.ts";
import { starting } from "./starting.ts";
import { work } from "./work.ts";

const HANDLERS: Handlers = {
  ...{ ...starting, ...running, ...sessions, ...evidence, ...work, ...oversight },
  openapi: async () => openApi(),
};

/** A query has only text, so a number or a flag is read as JSON. */
function readQuery(c: Context<Env>, schema: z.ZodMiniObject): unknown {
  const entries = Object.entries(c.req.query()).map(([key, text]) => {
    const field = Object.hasOwn(schema.shape, key) && schema.shape[key];
    const isText = !field || z.safeParse(field, text).success;
    return [key, !isText && /^(true|false|0|-?[1-9]\d*)$/.test(text) ? JSON.parse(text) : text];
  });
  return parseWith(schema, Object.fromEntries(entries), (path) => formatKeyPath(path) || "the query");
}

function readInput(c: Context<Env>, route: Route): unknown {
  const { takes = z.strictObject({}), takesFrames, largest } = route;
  if (takesFrames && c.req.header("content-type") === FRAMES) return undefined;
  if (takesFrames && !route.takes) throw new ServerError(415, `send ${FRAMES}`);
  return placeOf(route).inQuery ? readQuery(c, takes) : readJson(c, takes, largest);
}

export function mountApi(app: App, services: Services): void {
  for (const [name, route] of Object.entries(ROUTES) as [Name, Route][]) {
    const { method, path } = placeOf(route);
    app.on(method, path, services.auth.needs(route.needs), async (c) => {
      const { caller } = c.var;
      const reference = c.req.param("run");
      const run = reference === undefined ? undefined : await services.fleet.findRun(caller, reference);
      const operator = services.operator(caller.tenant.name);
      const call = { ...services, c, caller, operator, run, input: await readInput(c, route) };
      const reply = await (HANDLERS[name] as (call: Call<Name>) => Promise<unknown>)(call as Call<Name>);
      // The schema drops what it does not name, such as a process id of the host's.
      return typeof route.gives === "string" ? (reply as Response) : json(c, z.parse(route.gives, reply ?? {}));
    });
  }
}
