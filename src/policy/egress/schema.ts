import { isIP } from "node:net";
import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import { parsed } from "../fields.ts";
import { registryRuleSchema } from "../registries.ts";
import { parseSize } from "../units.ts";
import { checkTunnels, namesHost } from "./decide.ts";
import { parseProxyUrl } from "./proxy.ts";
import { type EgressRule, parseHostPattern, parseHostRule, parseRule, toHostRule } from "./rule.ts";

function refuse(problem: string, fix: string): never {
  throw new CofferdamError("policy", problem, { fix });
}

const someOf = z.array(z.string()).check(z.minLength(1, "an empty list matches nothing; leave it out to match all"));

export const hostRuleFields = z.strictObject({
  host: z.string(),
  port: z.optional(z.int()),
  methods: z.optional(someOf),
  paths: z.optional(someOf),
});

/** A rule for inspected HTTP, as text or as `{ host, methods, paths }`. */
export const hostRuleSchema = parsed(z.union([z.string(), hostRuleFields]), (value) =>
  typeof value === "string" ? parseHostRule(value.trim()) : toHostRule(value),
);

const rule = parsed(z.union([z.string(), hostRuleFields, registryRuleSchema]), (value): EgressRule => {
  if (typeof value === "string") return parseRule(value);
  return "registry" in value ? value : toHostRule(value);
});

const hostOrTcpRule = parsed(rule, (value) =>
  namesHost(value)
    ? value
    : refuse("a registry can only be allowed", "Name its host, or list packages under `deny` in its `allow` rule"),
);

const address = z
  .string()
  .check(z.refine((text) => isIP(text) !== 0 && !text.includes("%"), "expected an IP address, such as 127.0.0.1"));

const pin = parsed(z.record(z.string(), address), (pins) => {
  const entries = Object.entries(pins).map(([name, value]) => {
    if (/^[^:]+:\d+$/.test(name)) refuse("a pin takes no port", "Pin the name alone, and put the port in its rule");
    return [parseHostPattern(name), value] as const;
  });
  const byName = Object.fromEntries(entries);
  if (Object.keys(byName).length < entries.length) refuse("a name is pinned twice", "Keep one of its spellings");
  return byName;
});

const size = parsed(z.union([z.string(), z.int().check(z.nonnegative())]), (value) =>
  typeof value === "number" ? value : (parseSize(value) ?? refuse("expected a size", "Write one such as 100MiB")),
);

const proxyUrl = parsed(z.string(), (text) => parseProxyUrl(text).href);

const proxy = z.union([
  z.literal(false),
  z.strictObject({
    url: z.optional(proxyUrl),
    bypass: z.optional(z.array(z.string())),
    resolvesNames: z.optional(z.boolean()),
  }),
]);

const fields = z.strictObject({
  allow: z._default(z.array(rule), []),
  deny: z._default(z.array(hostOrTcpRule), []),
  ask: z._default(z.array(hostOrTcpRule), []),
  pin: z._default(pin, {}),
  upstreamCa: z._default(z.array(z.string().check(z.minLength(1))), []),
  budget: z._default(z.strictObject({ sent: z.optional(size), requests: z.optional(z.int().check(z.gte(0))) }), {}),
  proxy: z._default(proxy, {}),
});

/** The value of a policy's `egress` key. Without the key, everything is denied. */
export const egressSchema = z.prefault(
  parsed(fields, (policy) => {
    checkTunnels({ ...policy, allow: policy.allow.filter(namesHost) });
    return policy;
  }),
  {},
);

/** Where a workload may connect, as a policy spells it. */
export type EgressInput = z.input<typeof fields>;

/** The same, checked and in normal form. Sizes are in bytes. */
export type EgressPolicy = z.output<typeof egressSchema>;
