/** What a client may say of its sandbox. It is a list of its own, so a key that the policy gains is no client's. */
import * as z from "zod/mini";
import { locateInObject } from "../../policy/layer.ts";
import { parseWith } from "../../policy/problems.ts";
import { PROFILE_NAMES, PROFILES } from "../../policy/profiles.ts";
import { REGISTRY_NAMES } from "../../policy/registries.ts";

const text = z.string().check(z.maxLength(2048));
const list = <Item extends z.ZodMiniType>(item: Item) => z.optional(z.array(item).check(z.maxLength(256)));
const size = z.optional(z.union([text, z.number()]));

const rule = z.union([
  text,
  z.strictObject({ host: text, port: z.optional(z.int()), methods: list(text), paths: list(text) }),
  z.strictObject({ registry: z.enum(REGISTRY_NAMES), allow: list(text), deny: list(text) }),
]);

/** Values are checked again, by the policy's own schema. */
export const askSchema = z.strictObject({
  version: z.optional(z.literal(1)),
  profile: z.optional(z.enum(PROFILE_NAMES)),
  isolation: z.optional(z.enum(PROFILES.trusted.tiers)),
  image: z.optional(text),
  root: z.optional(z.boolean()),
  agent: z.optional(text),
  task: z.optional(text),
  /** Where the private workspace appears inside. It names nothing on the host. */
  workspace: z.optional(
    z.strictObject({
      path: z.optional(text),
      /** For a client that has taken the secrets out before it sends the files. */
      reveal: z.optional(z.array(z.literal("**")).check(z.maxLength(1))),
    }),
  ),
  env: z.optional(z.record(text, z.union([z.string(), z.number(), z.boolean()]))),
  egress: z.optional(
    z.strictObject({
      allow: list(rule),
      ask: list(rule),
      deny: list(rule),
      budget: z.optional(z.strictObject({ sent: size, requests: z.optional(z.int()) })),
    }),
  ),
  /** Rules only match actions. What names a file, as `cedar` does, or lifts a check, as `contained` does, is left out. */
  authorization: z.optional(
    z.strictObject({
      ...{ allow: list(z.unknown()), ask: list(z.unknown()), deny: list(z.unknown()) },
      ...{ protectedBranches: list(text), untrusted: list(z.unknown()), sensitive: list(z.unknown()) },
    }),
  ),
  tripwires: z.optional(z.strictObject({ rules: list(z.unknown()) })),
  approvals: z.optional(
    z.strictObject({ timeout: z.optional(text), perMinute: z.optional(z.int()), maxHeld: z.optional(z.int()) }),
  ),
  /** By their names in the ceiling. */
  credentials: list(text),
  limits: z.optional(
    z.strictObject({
      memory: size,
      cpus: z.optional(z.number()),
      pids: z.optional(z.int()),
      disk: size,
      timeout: z.optional(text),
    }),
  ),
});

export type Ask = z.output<typeof askSchema>;

/** @throws CofferdamError with the code `policy`, naming each key that a client may not set. */
export const parseAsk = (input: unknown): Ask => parseWith(askSchema, input ?? {}, locateInObject);

/** The lists under `authorization` that a longer one makes stricter. */
export const STRICTER = ["ask", "deny", "protectedBranches", "untrusted", "sensitive"];

/** `below`, with those of `above`'s lists that `keys` names added to its own. */
export function joined<Value extends object>(
  below: Value | undefined,
  above: object | undefined,
  keys: string[],
): Value {
  const lists = keys.map((key) => [key, [below, above].flatMap((each) => Object(each)[key] ?? [])]);
  return { ...below, ...Object.fromEntries(lists) };
}

/** As with flags over a file: a value replaces, and a list adds. */
export function overlay(below: Ask, above: Ask): Ask {
  const given = <Value extends object>(value?: Value) =>
    Object.fromEntries(Object.entries(value ?? {}).filter(([, item]) => item !== undefined)) as Partial<Value>;
  const budget = { ...below.egress?.budget, ...given(above.egress?.budget) };
  return {
    ...below,
    ...given(above),
    env: { ...below.env, ...above.env },
    egress: { ...joined(below.egress, above.egress, ["allow", "ask", "deny"]), budget },
    authorization: joined(below.authorization, above.authorization, ["allow", ...STRICTER]),
    tripwires: joined(below.tripwires, above.tripwires, ["rules"]),
    approvals: { ...below.approvals, ...given(above.approvals) },
    credentials: [...new Set([...(below.credentials ?? []), ...(above.credentials ?? [])])],
    limits: { ...below.limits, ...given(above.limits) },
  };
}
