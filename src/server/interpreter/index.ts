/** The routes that `@e2b/code-interpreter` calls. They are served from outside the sandbox. */

import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context, MiddlewareHandler } from "hono";
import * as z from "zod/mini";
import type { App, Env, Services } from "../app.ts";
import { enter, targetOf, variablesSchema } from "../e2b/target.ts";
import { ServerError, toServerError } from "../errors.ts";
import { readJson } from "../http/body.ts";
import { json } from "../http/reply.ts";
import { Contexts, type Save } from "./contexts.ts";
import { execute } from "./execute.ts";
import { languageNamed } from "./languages.ts";

/** Where E2B's own interpreter would listen. */
const PORT = 49_999;
const MOST_BYTES = 8 * 1024 ** 2;

const name = z.nullish(z.string().check(z.maxLength(100)));
const cellSchema = z.object({
  code: z.string(),
  context_id: name,
  language: name,
  env_vars: z.nullish(variablesSchema),
});
const contextSchema = z.object({
  language: name,
  cwd: z.nullish(z.string().check(z.maxLength(4096), z.regex(/^[^\0]*$/, "holds a NUL"))),
});

interface Scope extends Awaited<ReturnType<typeof enter>> {
  contexts: Contexts;
  save: Save;
  signal: AbortSignal;
}

/** The traffic token is shared with whoever may reach the sandbox's ports, so it is not enough to run code. */
async function scopeOf(c: Context<Env>, services: Services, id: string): Promise<Scope> {
  const access = c.req.header("x-access-token");
  const caller = await (access || c.req.path === "/execute"
    ? services.auth.byToken(c, id, "access", access)
    : services.auth.byToken(c, id, "traffic", c.req.header("e2b-traffic-access-token")));
  const entered = await enter(services, caller, id);
  const save: Save = (contexts) => services.fleet.annotate(caller, id, { contexts });
  return { ...entered, contexts: Contexts.of(entered, caller.share), save, signal: caller.signal };
}

export function mountInterpreter(app: App, services: Services): void {
  const route =
    (handle: (c: Context<Env>, scope: Scope) => Promise<Response> | Response): MiddlewareHandler<Env> =>
    async (c, next) => {
      const target = targetOf(c);
      if (target?.port !== PORT) return next();
      try {
        return await handle(c, await scopeOf(c, services, target.id));
      } catch (error) {
        // The package shows the status line of most refusals, and not their body.
        c.env.outgoing.statusMessage = toServerError(error)
          .message.replace(/[^ -~]+/g, " ")
          .slice(0, 500);
        throw error;
      }
    };

  app.post(
    "/execute",
    route(async (c, { box, contexts }) => {
      const { code, context_id: id, language, env_vars: env } = await readJson(c, cellSchema, MOST_BYTES);
      if (id && language) throw new ServerError(400, "give a context or a language, not both");
      const context = contexts.get(id || languageNamed(language || "python"));
      const cell = { code, env: env ?? {} };
      await contexts.holding(cell, () => execute({ box, context, cell }, c.env.outgoing, c.var.caller));
      return RESPONSE_ALREADY_SENT;
    }),
  );
  app.get(
    "/contexts",
    route((c, { contexts }) => json(c, contexts.list())),
  );
  app.post(
    "/contexts",
    route(async (c, { contexts, save, signal }) => {
      const { language, cwd } = await readJson(c, contextSchema);
      return c.json(await contexts.create(languageNamed(language || "python"), cwd ?? ".", save, signal));
    }),
  );
  app.post(
    "/contexts/:id/restart",
    route(async (c, { contexts, signal }) => {
      const context = contexts.get(`${c.req.param("id")}`);
      await context.stop("restarted");
      await context.start(signal);
      return c.json(null);
    }),
  );
  app.delete(
    "/contexts/:id",
    route(async (c, { contexts, save }) => {
      await contexts.remove(`${c.req.param("id")}`, save);
      return c.json(null);
    }),
  );
  app.get(
    "/health",
    route((c) => c.json("OK")),
  );
  app.use(
    route((c) => {
      throw new ServerError(404, `the code interpreter has no route ${c.req.method} ${c.req.path}`);
    }),
  );
}
