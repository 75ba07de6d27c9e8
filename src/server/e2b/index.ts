/** E2B's control plane and in-sandbox API. */
import type { App, Services } from "../app.ts";
import { mountControl } from "./control/index.ts";
import { serveEnvd } from "./envd.ts";
import { pythonsPassedOver } from "./pythons.ts";
import { ENVD_PORT, targetOf } from "./target.ts";
import { serveTraffic } from "./traffic.ts";

export function mountE2b(app: App, services: Services): void {
  pythonsPassedOver();
  app.use(async (c, next) => {
    const target = targetOf(c);
    if (!target) return c.req.path === "/files" ? serveEnvd(c, services) : next();
    return target.port === ENVD_PORT ? serveEnvd(c, services, target.id) : serveTraffic(c, services, target);
  });
  mountControl(app, services);
}
