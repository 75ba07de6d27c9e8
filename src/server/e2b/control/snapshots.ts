/** To E2B's clients a snapshot is a template that was made from a sandbox. */
import * as z from "zod/mini";
import type { App, Services } from "../../app.ts";
import { notFound, ServerError } from "../../errors.ts";
import type { HostedSnapshot } from "../../fleet/types.ts";
import type { Caller } from "../../http/auth.ts";
import { readJson } from "../../http/body.ts";
import { page, pageFields, readQuery } from "./query.ts";

const untagged = (name: string) => name.replace(/:(default|latest)$/, "");
const isCalled = ({ id, name }: HostedSnapshot, reference: string) =>
  [id, name && untagged(name)].includes(untagged(reference));
const present = ({ id, name }: HostedSnapshot) => ({ snapshotID: id, names: name ? [name] : [] });
/** Sorts as text does, and still means something once that snapshot is deleted. */
const positionOf = ({ created, id }: HostedSnapshot) => `${`${created}`.padStart(15, "0")}-${id}`;

/** By its id, or the newest with that name. */
async function findSnapshot({ fleet }: Services, caller: Caller, reference: string) {
  const found = (await fleet.snapshots.list(caller)).filter((snapshot) => isCalled(snapshot, reference));
  return found.find(({ id }) => id === untagged(reference)) ?? found[0];
}

/** The snapshot of that name, or else undefined for a template. @throws ServerError 404 if it is neither. */
export async function snapshotCalled(services: Services, caller: Caller, name: string) {
  // A template's name wins, so that no snapshot can stand in for what the operator offers.
  return services.templates.find(caller.tenant, name).then(
    () => undefined,
    async (error) => (error?.status === 404 && (await findSnapshot(services, caller, name))) || Promise.reject(error),
  );
}

export function mountSnapshots(app: App, services: Services): void {
  const { auth, fleet, templates } = services;

  app.post("/sandboxes/:id/snapshots", auth.needs("run"), async (c) => {
    const { name } = await readJson(c, z.strictObject({ name: z.optional(z.string()) }));
    if (name && (await templates.find(c.var.caller.tenant, untagged(name)).catch(() => false))) {
      throw new ServerError(409, `${JSON.stringify(name)} is a template's name; choose another for the snapshot`);
    }
    return c.json(present(await fleet.snapshots.take(c.var.caller, c.req.param("id"), { name })), 201);
  });

  app.get("/snapshots", auth.needs("read"), async (c) => {
    const text = z.optional(z.string());
    const { sandboxID, name, limit, nextToken } = readQuery(
      c,
      z.object({ ...pageFields, sandboxID: text, name: text }),
    );
    if (nextToken && !/^\d{15}-[\da-f]+$/.test(nextToken)) {
      throw new ServerError(400, "the page token is none that this server gave");
    }
    const found = (await fleet.snapshots.list(c.var.caller))
      .filter((each) => (!sandboxID || each.sandbox === sandboxID) && (!name || isCalled(each, name)))
      .filter((each) => !nextToken || positionOf(each) < nextToken)
      .sort((one, other) => (positionOf(one) < positionOf(other) ? 1 : -1));
    const last = found.length > limit ? found[limit - 1] : undefined;
    return page(c, found.slice(0, limit).map(present), last && positionOf(last));
  });

  app.get("/templates/aliases/:id", auth.needs("read"), async (c) => {
    const name = c.req.param("id");
    return c.json({ templateID: (await snapshotCalled(services, c.var.caller, name))?.id ?? name, public: false });
  });

  app.delete("/templates/:id", auth.needs("run"), async (c, next) => {
    const reference = c.req.param("id");
    if (reference === "tags") return next();
    const found = await findSnapshot(services, c.var.caller, reference);
    if (!found) throw notFound("snapshot", reference);
    await fleet.snapshots.remove(c.var.caller, found.id);
    return c.body(null, 204);
  });
}
