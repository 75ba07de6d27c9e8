import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import type { SqlEffect } from "../actions.ts";
import { hostRuleSchema, parseRule, type TcpRule } from "../egress/index.ts";
import { type HostRuleFields, toHostRule } from "../egress/rule.ts";
import { hostRuleFields } from "../egress/schema.ts";
import { described, parsed } from "../fields.ts";

export const SQL_EFFECTS = [
  ...["read", "session", "write", "create"],
  ...["unbounded", "alter", "drop", "truncate", "grant", "opaque"],
] as const satisfies SqlEffect[];
export const CHANGES = ["create", "update", "force", "delete"] as const;

/** One value or a list of them, as a list. */
function some<Item extends z.ZodMiniType>(item: Item, error = "expected text, or a list of texts") {
  const list = z.array(item).check(z.minLength(1, "an empty list matches nothing\nList something, or remove it."));
  return z.pipe(
    z.union([item, list], { error: ({ input }) => (input === undefined ? "is missing\nAdd it." : error) }),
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

const NO_ARGUMENT =
  "expected a pattern, a number, true or false, { path } or { text }\nName a nested key as outer.inner.";
const argument = z.union(
  [pattern, z.number(), z.boolean(), z.strictObject({ path: some(pattern) }), z.strictObject({ text: some(pattern) })],
  { error: NO_ARGUMENT },
);
const input = z.optional(z.record(z.string(), some(argument, NO_ARGUMENT)));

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

function parseSource(text: string) {
  if (text.trim().toLowerCase() === "workspace") return "workspace" as const;
  const parsedRule = parseRule(text);
  if (!("registry" in parsedRule)) return parsedRule;
  throw new CofferdamError("policy", "a registry is named by its host here", { fix: "Write the host that it is at" });
}

const place = parsed(z.union([z.string(), hostRuleFields, toolRule, mcpRule, sqlRule, pushRule]), (value) => {
  if (typeof value === "string") return parseSource(value);
  return isShortRule(value) ? value : toHostRule(value);
});
const source = place.check(
  z.refine((value) => typeof value === "string" || !("push" in value), "a push reads nothing\nName the host."),
);
const destination = place.check(
  z.refine((value) => value !== "workspace", "writing to the workspace never asks\nRemove it."),
);

export function isShortRule(value: ShortRule | HostRuleFields | TcpRule | string): value is ShortRule {
  return typeof value === "object" && ("tool" in value || "mcp" in value || "sql" in value || "push" in value);
}

function list<Item extends z.ZodMiniType>(description: string, item: Item, usual: z.output<Item>[] = []) {
  return described(description, z._default(z.array(item), usual));
}

const fields = z.strictObject({
  allow: list("Tools, statements and pushes that happen unasked.", rule),
  ask: list("Those that are held for a person. This beats allow.", rule),
  deny: list("Those that are refused. This beats ask and allow.", rule),
  protectedBranches: list("Pushing to these asks, unless a rule decides.", name, ["main", "master"]),
  cedar: list("Files of Cedar policies.", z.string().check(z.minLength(1))),
  untrusted: list("Sources that someone else can write to.", source),
  sensitive: list("Sources that must not leak. After reading both kinds, sending asks.", source),
  contained: list("Where data may still go unasked. It allows nothing by itself.", destination),
});

/** The value of a policy's `authorization` key. */
export const authorizationSchema = z.prefault(fields, {});
export type AuthorizationInput = z.input<typeof fields>;
export type AuthorizationPolicy = z.output<typeof authorizationSchema>;

export type Argument = z.output<typeof argument>;
export type SqlRule = z.output<typeof sqlRule>;
export type PushRule = z.output<typeof pushRule>;
export type ShortRule = z.output<typeof rule>;
export type Source = z.output<typeof place>;
