/** What the page asks for. Each route is one call to the operator, which holds every rule. */
import { Hono } from "hono";
import { etag } from "hono/etag";
import { z } from "zod";
import type { Operator } from "../assessment/operator.ts";
import { notHeld } from "../authorization/approvals/answer.ts";
import { diffView, rowOf, runView, stepsOf } from "./present.ts";
import type { AppliedView, EventView, HeldList, HeldView, KilledView, RowPage, VerifyView } from "./wire.ts";

const PAGE = 10_000;

const WHOLE = z.coerce.number().int().nonnegative();
const DIFF = z.strictObject({ path: z.string().optional() });
const APPLY = z.strictObject({
  paths: z.array(z.string()).min(1),
  shown: z.array(z.string()),
  keepBoth: z.boolean().optional(),
});
const ANSWER = z.strictObject({
  approved: z.boolean(),
  reason: z.string().optional(),
  uses: z.number().optional(),
  for: z.string().optional(),
});
const KILL = z.strictObject({
  target: z.union([z.strictObject({ run: z.string() }), z.strictObject({ all: z.literal(true) })]),
  reason: z.string().optional(),
});

/** `by` names whoever answers, for the log. */
export function api(operator: Operator, by: string): Hono {
  return new Hono()
    .get("/runs", etag(), async (c) => c.json((await operator.runs({ all: true })).map(runView)))
    .get("/runs/:run/events", async (c) => {
      const query = { cursor: WHOLE.parse(c.req.query("cursor") ?? 0), limit: PAGE };
      const { events, ...page } = await operator.events(c.req.param("run"), query);
      return c.json<RowPage>({ ...page, rows: events.map(rowOf) });
    })
    .get("/runs/:run/events/:seq", async (c) => {
      const chain = await operator.chain(c.req.param("run"), WHOLE.parse(c.req.param("seq")));
      return c.json<EventView>({ event: chain.at(-1), chain: stepsOf(chain) });
    })
    .get("/runs/:run/verify", async (c) => c.json<VerifyView>(await operator.verify(c.req.param("run"))))
    .get("/runs/:run/radius", async (c) => c.json(await operator.radius(c.req.param("run"))))
    .post("/runs/:run/diff", async (c) => {
      // A path that is not UTF-8 survives JSON, but not a URL.
      const { path } = DIFF.parse(await c.req.json());
      const work = await operator.diff(c.req.param("run"), { paths: path ? [path] : [], binary: false });
      return c.json(diffView(work, Boolean(path)));
    })
    .post("/runs/:run/apply", async (c) => {
      const {
        applied,
        leftOut: _,
        ...rest
      } = await operator.apply(c.req.param("run"), APPLY.parse(await c.req.json()));
      return c.json<AppliedView>({ ...rest, applied: applied.length });
    })
    .post("/runs/:run/discard", async (c) => c.json(await operator.discard(c.req.param("run"))))
    .get("/approvals", etag(), async (c) => {
      const { held, silent } = await operator.approvals();
      const briefs = held.map(({ id, run, agent, target, expires }) => {
        return { id, run, agent, target: target.slice(0, 200), expires };
      });
      return c.json<HeldList>({ held: briefs, silent });
    })
    .get("/runs/:run/approvals/:id", async (c) => {
      const { run, id } = c.req.param();
      const found = (await operator.approvals({ run })).held.find((one) => one.id === id);
      if (!found) throw notHeld(id, "it was answered or withdrawn, or its time ran out");
      const { actions: _, ...approval } = found;
      return c.json<HeldView>({ ...approval, chain: stepsOf(await operator.chain(run, found.seq)) });
    })
    .post("/approvals/:id{[0-9a-f]{32}}", async (c) => {
      const answer = { ...ANSWER.parse(await c.req.json()), by };
      return c.json({ id: (await operator.answer(c.req.param("id"), answer, { via: "dashboard" })).id });
    })
    .post("/kill", async (c) => {
      const { target, reason } = KILL.parse(await c.req.json());
      return c.json<KilledView[]>(await operator.kill(target, { reason: reason || undefined, by: "dashboard" }));
    });
}
