/** Sandboxes, as E2B's API describes them. */
import { isIP } from "node:net";
import type { Context } from "hono";
import type { Env, Services } from "../../app.ts";
import type { Hosted } from "../../fleet/types.ts";
import { ENVD_VERSION } from "../envd.ts";
import { cpuCountOf } from "./metrics.ts";
import { settingsOf } from "./settings.ts";

/** `getHost` puts `PORT-ID.` before it. Without one, the package would name E2B's own hosts. */
function domainOf(c: Context<Env>): string {
  const { host, hostname, port } = new URL(c.req.url);
  return isIP(hostname.replace(/^\[|\]$/g, "")) ? `localhost${port && `:${port}`}` : host;
}

/** One that the server has parked resumes at its next use, so to a client it runs. */
export const stateOf = ({ state, parked }: Hosted) => (state === "paused" && !parked ? "paused" : "running");

export function toConnection(c: Context<Env>, { auth }: Services, { id, template }: Hosted) {
  return {
    ...{ sandboxID: id, templateID: template, alias: template, clientID: "", envdVersion: ENVD_VERSION },
    domain: domainOf(c),
    envdAccessToken: auth.token(c.var.caller, id, "access"),
    trafficAccessToken: auth.token(c.var.caller, id, "traffic"),
  };
}

export function toListed(hosted: Hosted) {
  const { id, template, metadata, created, deadline, limits } = hosted;
  return {
    ...{ sandboxID: id, templateID: template, alias: template, clientID: "", envdVersion: ENVD_VERSION, metadata },
    ...{ startedAt: new Date(created).toISOString(), endAt: new Date(deadline).toISOString(), state: stateOf(hosted) },
    cpuCount: cpuCountOf(hosted),
    memoryMB: Math.floor(limits.memory / 1024 ** 2),
    diskSizeMB: Math.floor(limits.disk / 1024 ** 2),
  };
}

export function toInfo(c: Context<Env>, hosted: Hosted) {
  const { allowInternetAccess, ...network } = settingsOf(hosted);
  const allowOut = (hosted.ask.egress?.allow ?? []).filter((rule) => typeof rule === "string");
  return {
    ...toListed(hosted),
    domain: domainOf(c),
    allowInternetAccess,
    network: { ...network, allowOut, allowPublicTraffic: false },
    lifecycle: { onTimeout: hosted.onTimeout, autoResume: hosted.autoResume },
  };
}
