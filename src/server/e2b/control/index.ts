/** E2B's control plane, over the fleet. */

import * as z from "zod/mini";
import type { App, Services } from "../../app.ts";
import { ServerError, toServerError } from "../../errors.ts";
import type { Hosted } from "../../fleet/types.ts";
import { readJson } from "../../http/body.ts";
import { json } from "../../http/reply.ts";
import { create, createSchema, requireShut, secondsSchema } from "./create.ts";
import { meterOf } from "./metrics.ts";
import { stateOf, toConnection, toInfo, toListed } from "./present.ts";
import { page, pageFields, readQuery, wholeSchema } from "./query.ts";
import { egressFields, egressOf, settingsOf, unsupported } from "./settings.ts";
import { mountSnapshots } from "./snapshots.ts";

const flag = z.nullish(z.boolean());
const timed = { timeout: z.optional(secondsSchema) };
const milliseconds = (seconds: number | undefined) => (seconds === undefined ? undefined : seconds * 1000);

const listSchema = z.object({
  ...pageFields,
  metadata: z.optional(z.string()),
  state: z.prefault(z.string().check(z.regex(/^((running|paused)(,|$))*$/, "expected running or paused")), ""),
  startedAfter: z.optional(z.iso.datetime({ offset: true })),
  template: z.optional(z.string()),
  order: z.optional(z.enum(["asc", "desc"])),
});

/** The package encodes each name and value once more than a query needs. */
function readFilter(text = ""): Record<string, string> {
  try {
    return Object.fromEntries([...new URLSearchParams(text)].map((pair) => pair.map(decodeURIComponent)));
  } catch {
    throw new ServerError(400, "metadata: expected NAME=VALUE pairs, percent-encoded");
  }
}

function mountReading(app: App, { auth, fleet }: Services): void {
  app.get("/v2/sandboxes", auth.needs("read"), async (c) => {
    const { metadata, state, startedAfter, template, order, limit, nextToken: after } = readQuery(c, listSchema);
    const where = (hosted: Hosted) =>
      (!state || state.includes(stateOf(hosted))) &&
      (!template || hosted.template === template) &&
      (!startedAfter || hosted.created >= Date.parse(startedAfter));
    const found = await fleet.list(c.var.caller, { metadata: readFilter(metadata), order, limit, after, where });
    return page(c, found.items.map(toListed), found.next);
  });

  app.get("/sandboxes/:id", auth.needs("read"), async (c) =>
    json(c, toInfo(c, await fleet.get(c.var.caller, c.req.param("id")))),
  );

  app.get("/sandboxes/:id/metrics", auth.needs("read"), async (c) => {
    const { start = 0, end = Infinity } = readQuery(c, z.partial(z.object({ start: wholeSchema, end: wholeSchema })));
    const hosted = await fleet.get(c.var.caller, c.req.param("id"));
    const box = fleet.peek(hosted);
    const samples = box ? await meterOf({ hosted, box }).read(hosted) : [];
    // The package rounds both to the nearest second.
    return json(
      c,
      samples.filter(({ timestampUnix: time }) => time >= start - 1 && time <= end),
    );
  });
}

function mountLifecycle(app: App, services: Services): void {
  const { auth, fleet } = services;
  const run = auth.needs("run");

  app.post("/v2/sandboxes", run, async (c) => {
    const created = await create(services, c.var.caller, await readJson(c, createSchema));
    meterOf(created);
    return c.json(toConnection(c, services, created.hosted), 201);
  });

  app.post("/v2/sandboxes/:id/connect", run, async (c) => {
    const { timeout, memory } = await readJson(c, z.strictObject({ ...timed, memory: flag }));
    const how = { timeout: milliseconds(timeout), filesOnly: memory === false };
    const { hosted, resumed } = await fleet.resume(c.var.caller, c.req.param("id"), how);
    const box = fleet.peek(hosted);
    if (box) meterOf({ hosted, box });
    return c.json(toConnection(c, services, hosted), resumed ? 201 : 200);
  });

  app.post("/sandboxes/:id/timeout", run, async (c) => {
    const { timeout } = await readJson(c, z.strictObject({ timeout: secondsSchema }));
    await fleet.setTimeout(c.var.caller, c.req.param("id"), timeout * 1000);
    return c.body(null, 204);
  });

  app.post("/sandboxes/:id/pause", run, async (c) => {
    const { memory } = await readJson(c, z.strictObject({ memory: flag }));
    await fleet.pause(c.var.caller, c.req.param("id"), { keepMemory: memory ?? true }).catch(async (error) => {
      // The package reads any 409 as "paused already", and reports no failure.
      const isPaused = stateOf(await fleet.get(c.var.caller, c.req.param("id"))) === "paused";
      const { status, message } = toServerError(error);
      throw status === 409 && !isPaused ? new ServerError(422, message) : error;
    });
    return c.body(null, 204);
  });

  app.post("/sandboxes/:id/fork", run, async (c) => {
    const { timeout, count } = await readJson(c, z.strictObject({ ...timed, count: z.optional(z.int()) }));
    const forks = await fleet.snapshots.fork(c.var.caller, c.req.param("id"), {
      count,
      timeout: milliseconds(timeout),
    });
    const results = forks.map((fork) => {
      if (fork instanceof ServerError) return { error: fork.toJSON() };
      meterOf(fork);
      return { sandbox: toConnection(c, services, fork.hosted) };
    });
    return c.json(results, 201);
  });

  app.put("/sandboxes/:id/network", run, async (c) => {
    const { caller } = c.var;
    const body = await readJson(c, z.strictObject({ ...egressFields, allow_internet_access: flag }));
    const wanted = egressOf(caller.tenant, body, body.allow_internet_access);
    const { id, template } = await fleet.get(caller, c.req.param("id"));
    await requireShut(services, caller, template, wanted);
    const hosted = await fleet.setEgress(caller, id, wanted.egress);
    await fleet.annotate(caller, id, { e2b: { ...settingsOf(hosted), ...wanted.settings } });
    return c.body(null, 204);
  });

  app.delete("/sandboxes/:id", run, async (c) => {
    await fleet.end(c.var.caller, c.req.param("id"));
    return c.body(null, 204);
  });
}

/** A plain 404 would read as "there is no such volume", and a delete would seem to have nothing to do. */
const UNSUPPORTED: [paths: string[], what: string, instead: string][] = [
  [["/volumes/*", "/volumecontent/*"], "the Volume API", "Keep files with a pause or a snapshot."],
  [["/secrets/*"], "the Secret API", "The operator can bind a secret under credentials in a template's policy."],
  [
    ["/templates/*", "/v2/templates/*", "/v3/templates/*"],
    "building or tagging a template",
    "The operator declares templates in the server's configuration.",
  ],
];

export function mountControl(app: App, services: Services): void {
  for (const mount of [mountReading, mountLifecycle, mountSnapshots]) mount(app, services);
  for (const [paths, what, instead] of UNSUPPORTED) {
    for (const path of paths)
      app.all(path, services.auth.needs("read"), () => Promise.reject(unsupported(what, instead)));
  }
}
