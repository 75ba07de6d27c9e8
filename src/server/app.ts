/** The routes, and what holds for all of them. */
import { Hono, type MiddlewareHandler } from "hono";
import { HTTPException } from "hono/http-exception";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import type { Operator } from "../assessment/operator.ts";
import { mountApi } from "./api/index.ts";
import type { Config } from "./config.ts";
import { mountE2b } from "./e2b/index.ts";
import { ServerError, toServerError } from "./errors.ts";
import type { Fleet } from "./fleet/index.ts";
import type { Templates } from "./fleet/types.ts";
import type { Auth, Env } from "./http/auth.ts";
import { discardRest } from "./http/body.ts";
import { answersTo } from "./http/listen.ts";
import { mountInterpreter } from "./interpreter/index.ts";
import type { Keys } from "./keys.ts";
import type { Metrics } from "./metrics.ts";
import { report } from "./report.ts";
import type { Database } from "./store/tables.ts";

export type { Caller, Env } from "./http/auth.ts";
export type App = Hono<Env>;

/** What routes are built on. */
export interface Services {
  auth: Auth;
  config: Config;
  database: Database;
  fleet: Fleet;
  keys: Keys;
  metrics: Metrics;
  /** For one tenant's runs, on whichever replica they are. */
  operator(tenant: string): Operator;
  templates: Templates;
}

function mountHealth(app: App, { database, fleet }: Services): void {
  app.get("/healthz", (c) => c.json({ status: "ok" }));
  app.get("/readyz", async (c) => {
    if (fleet.draining) throw new ServerError(503, "the server is shutting down", { retryAfter: 5 });
    await database
      .selectFrom("settings")
      .select("name")
      .limit(1)
      .execute()
      .catch((cause) => Promise.reject(new ServerError(503, "the database does not answer", { cause })));
    return c.json({ status: "ok" });
  });
}

/** `forward` passes on what is for another replica. */
export function createApp(services: Services, forward?: MiddlewareHandler<Env>): App {
  const { config, metrics } = services;
  const app = new Hono<Env>();
  app.use(async (c, next) => {
    const { incoming, outgoing } = c.env;
    outgoing.once("close", () => {
      metrics.requests.inc({ tenant: c.get("caller")?.tenant.name ?? "", status: outgoing.statusCode });
    });
    outgoing.once("finish", () => discardRest(incoming, config.listen.patience));
    if (!answersTo(config.listen, incoming.headers.host)) {
      throw new ServerError(421, "the server does not answer to this Host; its operator can add it to listen.names");
    }
    c.set("patience", config.listen.patience);
    await next();
  });
  if (forward) app.use(forward);
  app.onError((thrown, c) => {
    const error = toServerError(
      thrown instanceof HTTPException ? new ServerError(thrown.status, thrown.message) : thrown,
    );
    if (error.status === 500) report(`${c.req.method} ${c.req.path.slice(0, 200)} failed`, error.cause ?? error);
    if (error.retryAfter) c.header("Retry-After", `${error.retryAfter}`);
    if (error.status === 408) c.header("Connection", "close");
    return c.json(error.toJSON(), error.status as ContentfulStatusCode);
  });
  app.notFound((c) => c.json(new ServerError(404, `there is no route ${c.req.method} ${c.req.path}`).toJSON(), 404));
  // What is meant for a port of a sandbox is told by its headers, and may have any path.
  for (const mount of [mountInterpreter, mountE2b, mountApi, mountHealth]) mount(app, services);
  return app;
}
