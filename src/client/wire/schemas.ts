/** What crosses the API. The server checks requests against these, the client checks replies, and both are in OpenAPI. */
import * as z from "zod/mini";
import { array, object, optional, strictObject } from "zod/mini";
import { PROFILE_NAMES, PROFILES } from "../../policy/profiles.ts";

const text = z.string();
const texts = array(text);
const maybe = optional(text);
const yes = optional(z.literal(true));
const free = z.record(text, z.unknown());
const span = z.union([text, z.number()]);
const isolation = z.enum(PROFILES.trusted.tiers);
/** A client makes file names of these. */
const id = text.check(z.regex(/^[\da-f]{8,64}$/));

export const nothing = object({});
export const failure = object({
  code: z.int(),
  message: text,
  kind: optional(
    z.enum([
      ...(["policy", "isolation", "egress", "credential", "approval", "workspace"] as const),
      ...(["conflict", "log", "run", "file", "image", "snapshot"] as const),
    ]),
  ),
});

export const origin = {
  trigger: optional(z.unknown().register(z.globalRegistry, { description: "A string, or { source, text }." })),
  traceparent: maybe,
};
export const cause = { ...origin, parent: optional(z.number()) };
export const program = { ...cause, argv: texts, cwd: maybe, env: optional(z.record(text, text)) };

export const event = z.looseObject({
  ...{ seq: z.int(), time: text, run: text, type: text, parent: z.int(), hash: maybe },
  ...{ decision: optional(z.enum(["allow", "deny", "ask"])), target: maybe, reason: maybe },
});
export const eventPage = object({
  ...{ events: array(event), cursor: z.int(), damaged: z.int() },
  ...{ more: z.boolean(), live: z.boolean(), torn: z.boolean() },
});
export const verification = object({ intact: z.boolean(), status: text, events: z.int(), problem: maybe });

const identity = { isolation: optional(isolation), emulated: yes, tenant: maybe, agent: maybe, task: maybe };
export const run = object({
  ...{ id, started: text, status: z.enum(["live", "paused", "unapplied", "ended"]) },
  ...{ ...identity, workspace: maybe, command: optional(texts) },
});
export const killed = object({ id, ...identity, forced: z.boolean(), problems: texts });

export const sandbox = object({
  id,
  sandbox: z
    .string()
    .register(z.globalRegistry, { description: "It outlasts the run, and is the id in E2B's protocol." }),
  isolation,
  emulated: z.boolean(),
  workspace: text,
  capabilities: object({
    ...{ sharesKernel: z.boolean(), logs: texts, witness: optional(z.literal("guest")), images: z.boolean() },
    ...{
      placement: optional(z.literal("kubernetes")),
      programs: z.enum(["linux", "wasm"]),
      snapshots: z.enum(["none", "files", "memory"]),
    },
  }),
});

export const change = object({
  path: text,
  status: z.enum(["added", "modified", "deleted"]),
  type: z.enum(["file", "symlink", "directory", "special"]),
  git: yes,
  leftOut: optional(z.enum(["held", "ignored", "hidden", "git", "unsupported", "in-use"])),
  under: maybe,
});
export const work = <Item extends z.ZodMiniType>(item: Item) =>
  object({ run: id, workspace: maybe, changes: array(item) });
export const shownChange = z.extend(change, { patch: text, stamp: maybe });

export const alert = object({
  ...{ run: text, seq: z.int(), wire: z.enum(["read", "quoted", "sent", "rule"]) },
  ...{ target: text, reason: text, action: z.enum(["alert", "freeze", "kill"]) },
});
export const receipt = object({
  ...{ id, isolation, emulated: yes, detail: maybe, duration: z.number() },
  exitCode: optional(z.int().check(z.gte(0), z.lte(255))),
  ending: z.enum(["closed", "killed", "contained", "revoked", "timeout", "memory", "disk", "failed"]),
  limits: z.partialRecord(
    z.enum(["memory", "pids", "cpus", "disk"]),
    z.enum(["cgroup", "rlimit", "gvisor", "watchdog"]),
  ),
  refused: array(object({ type: text, target: text, reason: text, rule: maybe, program: maybe, count: z.int() })),
  unreachable: array(object({ target: text, reason: text })),
  ...{ reached: texts, alerts: array(alert), hidden: texts, changes: array(change), unrecorded: texts },
  ...{ witness: optional(z.literal("guest")), warnings: texts },
});

export const approval = object({
  ...{ id, run: id, tenant: text, agent: text, seq: z.int(), digest: text, asked: text, expires: text },
  ...{ actions: array(z.looseObject({ kind: text })), target: text, shown: z.record(text, text), reason: text },
});
/** It has no `by`: who answered is the key. */
export const answer = strictObject({
  approved: z.boolean(),
  reason: maybe,
  uses: optional(z.number()),
  for: optional(span),
});
export const verdict = object({ allowed: z.boolean(), reason: text, seq: optional(z.int()) });

export const snapshot = object({
  ...{ id, run: id, tenant: text, isolation, workspace: text, image: maybe, memory: z.boolean() },
  ...{ created: text, expires: text, size: z.number() },
});
export const saving = strictObject({ expires: optional(span), filesOnly: optional(z.boolean()) });

/** In bytes and milliseconds. */
const limits = object({
  memory: z.number(),
  cpus: optional(z.number()),
  pids: z.int(),
  disk: z.number(),
  timeout: z.number(),
});
export const grant = object({
  ...{ tenant: text, profile: z.enum(PROFILE_NAMES), isolation, image: maybe, limits },
  ...{ allow: texts, ask: texts, deny: texts, credentials: texts },
});

const reach = z.looseObject({ kind: text, name: text, detail: text, points: z.number() });
export const radius = object({
  ...{ version: z.literal(1), run: maybe, profile: z.enum(PROFILE_NAMES), isolation, score: z.number() },
  startedBy: z.enum(["root", "user"]),
  cases: array(
    object({ id: text, title: text, summary: text, reach: array(reach), weight: z.number(), score: z.number() }),
  ),
  flags: array(object({ id: text, message: text })),
  shrink: array(object({ change: text, score: z.number() })),
});

/** The ceiling checks it, with the policy's own messages. */
export const policy = optional(free);
export const creation = strictObject({
  ...{ policy, template: maybe, from: maybe, filesOnly: optional(z.boolean()), continue: maybe, ...origin },
  interactive: optional(z.boolean()).register(z.globalRegistry, {
    description: "Without a timeout in the policy, it gets the ceiling's and not an hour.",
  }),
  attended: optional(z.boolean()).register(z.globalRegistry, {
    description: "It is ended unless a session that owns it opens within a minute.",
  }),
});
