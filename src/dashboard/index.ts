/** Serves the dashboard on loopback. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { secureHeaders } from "hono/secure-headers";
import { z } from "zod";
import type { Operator } from "../assessment/operator.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import { HELPER_PATH } from "../paths.ts";
import { Access, sameOrigin } from "./access.ts";
import { api } from "./api.ts";

/** An apply names every path that it takes. */
const LARGEST_BODY = { session: 1024, api: 64 << 20 };
const FILES = {
  "index.html": "text/html",
  "app.js": "text/javascript",
  "app.css": "text/css",
  "icon.svg": "image/svg+xml",
};
const HEADERS = secureHeaders({
  contentSecurityPolicy: {
    ...{ defaultSrc: ["'none'"], baseUri: ["'none'"], formAction: ["'none'"], frameAncestors: ["'none'"] },
    ...{ scriptSrc: ["'self'"], styleSrc: ["'self'"], imgSrc: ["'self'"], connectSrc: ["'self'"] },
    // With no policy to make them, no string can become markup.
    ...{ requireTrustedTypesFor: ["'script'"], trustedTypes: ["'none'"] },
  },
  xFrameOptions: "DENY",
  // Under `no-referrer`, a browser may send `Origin: null` to the page's own server.
  referrerPolicy: "same-origin",
  strictTransportSecurity: false,
});

export interface DashboardOptions {
  /** By default, any that is free. */
  port?: number;
  /** Who answers approvals, for the log. */
  by: string;
  /** Hears the code that signs one browser in: at the start, and again each time that one has been used. */
  onCode(address: string, code: string): void;
}

const limit = (maxSize: number) =>
  bodyLimit({ maxSize, onError: (c) => c.json({ error: `A request may hold ${maxSize} bytes at most.` }, 413) });

export async function serveDashboard(operator: Operator, { port = 0, by, onCode }: DashboardOptions) {
  const access = new Access();
  const app = new Hono();
  const server = createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  const bound = () => (server.address() as AddressInfo).port;
  const announce = () => onCode(`http://127.0.0.1:${bound()}/`, access.code);

  app.use(HEADERS, sameOrigin(bound), async (c, next) => {
    await next();
    c.header("cache-control", "no-store");
  });
  for (const [name, type] of Object.entries(FILES)) {
    const content = readFileSync(join(dirname(HELPER_PATH), "web", name), "utf8");
    const headers = { "content-type": `${type}; charset=utf-8` };
    app.get(name === "index.html" ? "/" : `/${name}`, (c) => c.body(content, 200, headers));
  }
  app.post("/session", limit(LARGEST_BODY.session), async (c) => {
    const token = access.redeem(z.object({ code: z.string() }).parse(await c.req.json()).code);
    if (!token)
      return c.json(
        { error: 'That code is wrong, or has been used. Give the one that "cofferdam ui" printed last.' },
        401,
      );
    announce();
    return c.json({ token });
  });
  app.use("/api/*", access.required, limit(LARGEST_BODY.api));
  app.route("/api", api(operator, by));
  app.notFound((c) => c.json({ error: "There is no such page." }, 404));
  app.onError((error, c) => {
    if (error instanceof z.ZodError) return c.json({ error: z.prettifyError(error) }, 400);
    const status = error instanceof CofferdamError ? 409 : error instanceof SyntaxError ? 400 : 500;
    return c.json({ error: messageOf(error) }, status);
  });

  await once(server.listen(port, "127.0.0.1"), "listening").catch((cause) => {
    const fix = "Give another --port, or leave it out.";
    throw new CofferdamError("run", `cannot serve the dashboard: ${messageOf(cause)}`, { fix, cause });
  });
  announce();
  return server;
}
