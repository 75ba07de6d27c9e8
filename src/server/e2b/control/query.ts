import type { Context } from "hono";
import * as z from "zod/mini";
import { formatKeyPath, parseWith } from "../../../policy/problems.ts";
import type { Env } from "../../app.ts";
import { json } from "../../http/reply.ts";

export const wholeSchema = z.pipe(
  z.string().check(z.regex(/^\d{1,15}$/, "expected a whole number")),
  z.transform(Number),
);

export const pageFields = {
  limit: z.prefault(wholeSchema.check(z.refine((n) => n >= 1 && n <= 1000, "must be from 1 to 1000")), "100"),
  nextToken: z.optional(z.string()),
};

export function readQuery<Schema extends z.ZodMiniType>(c: Context<Env>, schema: Schema): z.output<Schema> {
  return parseWith(schema, { ...c.req.query() }, (path) => formatKeyPath(path) || "the query");
}

export function page(c: Context<Env>, items: object[], next: string | undefined): Response {
  if (next) c.header("X-Next-Token", next);
  return json(c, items);
}
