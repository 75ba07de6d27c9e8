import * as z from "zod/mini";
import type { SqlEffect } from "../actions.ts";
import { hostRuleSchema } from "../egress/index.ts";

export const SQL_EFFECTS = [
  ...["read", "session", "write", "create"],
  ...["unbounded", "alter", "drop", "truncate", "grant", "opaque"],
] as const satisfies SqlEffect[];
export const CHANGES = ["create", "update", "delete"] as const;

/** One value or a list of them, as a list. */
function some<Item extends z.ZodMiniType>(item: Item) {
  const list = z.array(item).check(z.minLength(1, "an empty list matches nothing\nList something, or remove it."));
  return z.pipe(
    z.union([item, list]),
    z.transform((value) => (Array.isArray(value) ? value : [value]) as z.output<Item>[]),
  );
}

const pattern = z.string().check(z.minLength(1), z.maxLength(1000));
const name = pattern.check(
  z.refine((text) => !/[{}?[\]|]/.test(text), "only * is a wildcard here\nFor several names, write a list."),
);
const host = hostRuleSchema.check(
  z.refine((rule) => !rule.methods && !rule.paths, "expected HOST or HOST:PORT\nLeave out methods and paths."),
);

const argument = z.union(
  [pattern, z.number(), z.boolean(), z.strictObject({ path: some(pattern) }), z.strictObject({ text: some(pattern) })],
  { error: "expected a pattern, a number, true or false, { path } or { text }\nName a nested key as outer.inner." },
);
const input = z.optional(z.record(z.string(), some(argument)));

const toolRule = z.strictObject({ tool: some(name), input });
const mcpRule = z.strictObject({ mcp: some(name), tool: z.optional(some(name)), input });
const sqlRule = z.strictObject({
  sql: some(z.enum([...SQL_EFFECTS, "*"])),
  host: z.optional(host),
  database: z.optional(some(name)),
  tables: z.optional(some(name)),
});
const pushRule = z.strictObject({
  push: some(name),
  host: z.optional(host),
  branch: z.optional(some(name)),
  change: z.optional(some(z.enum(CHANGES))),
});

const rule = z.union([toolRule, mcpRule, sqlRule, pushRule], {
  error: "expected a rule with tool, mcp, sql or push\nRules for hosts belong under egress.",
});
const source = z.union([hostRuleSchema, toolRule, mcpRule, sqlRule], {
  error: "expected workspace, a host, or a rule with tool, mcp or sql",
});

const fields = z.strictObject({
  allow: z._default(z.array(rule), []),
  ask: z._default(z.array(rule), []),
  deny: z._default(z.array(rule), []),
  protectedBranches: z._default(z.array(name), ["main", "master"]),
  cedar: z._default(z.array(z.string().check(z.minLength(1))), []),
  untrusted: z._default(z.array(source), []),
  sensitive: z._default(z.array(source), []),
  contained: z._default(z.array(source), []),
});

/** The value of a policy's `authorization` key. */
export const authorizationSchema = z.prefault(fields, {});
export type AuthorizationInput = z.input<typeof fields>;
export type AuthorizationPolicy = z.output<typeof authorizationSchema>;

export type Argument = z.output<typeof argument>;
export type SqlRule = z.output<typeof sqlRule>;
export type PushRule = z.output<typeof pushRule>;
export type ShortRule = z.output<typeof rule>;
export type Source = z.output<typeof source>;
