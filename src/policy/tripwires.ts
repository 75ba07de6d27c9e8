/** Decoys, and rules on events. docs/containment.md describes both. */
import * as z from "zod/mini";
import type { EventType } from "../evidence/events.ts";
import type { CredentialsPolicy } from "./credentials/index.ts";
import { typedHost } from "./egress/host.ts";
import { duration } from "./fields.ts";
import type { PresetName } from "./types.ts";

const response = z.enum(["alert", "freeze", "kill"]);
/** What a tripwire does. Each also raises the alert. */
export type TripwireResponse = z.output<typeof response>;

const period = duration("expected a duration\nWrite it with its unit, such as 10s or 5m.").check(
  z.refine((value) => value > 0, "must be at least 1ms\nLeave it out to count over the whole run."),
);

const host = z
  .pipe(
    z.string(),
    z.transform((text) => typedHost(text) ?? ""),
  )
  .check(z.minLength(1, "expected a host name\nWrite it with no scheme, port or wildcard, such as llm.example.test."));

/** The events that a workload can bring about. */
const TYPES = [
  ...(["exec", "exit", "dns", "egress", "syscall", "file", "credential"] as const),
  ...(["limit", "policy", "tool", "approval", "tripwire"] as const),
] satisfies EventType[];

const when = z
  .strictObject({
    type: z.optional(z.enum(TYPES)),
    decision: z.optional(z.enum(["allow", "deny", "ask"])),
    /** The whole target, in any letter case. `*` stands for any text. A host alone matches it on every port. */
    target: z.optional(z.string().check(z.minLength(1), z.maxLength(1024))),
  })
  .check(
    z.refine(
      ({ type, decision, target }) => Boolean(type ?? decision ?? target),
      "would match every event\nGive a type, a decision or a target.",
    ),
  );

const rule = z.strictObject({
  /** For the alert. By default, its place in the list. */
  name: z.optional(z.string().check(z.regex(/^[^\0\r\n]{1,100}$/, "expected one line of up to 100 characters"))),
  when,
  /** How many such events set it off. By default, one. */
  count: z._default(z.int().check(z.gte(1), z.lte(100_000)), 1),
  /** They must all fall within this time. By default, the whole run. */
  within: z.optional(period),
  action: response,
});

const decoys = z.pipe(
  z.union([z.boolean(), z.partial(z.strictObject({ read: response, quoted: response, sent: response }))], {
    error: "expected true, false, or { read, quoted, sent }, each of them alert, freeze or kill",
  }),
  z.transform((value) => {
    const { read = "alert", quoted = "alert", sent = "kill" } = typeof value === "object" ? value : {};
    return value !== false && { read, quoted, sent };
  }),
);

const fields = z.strictObject({
  /** What a decoy sets off when it is read, quoted to a model host, or sent. False lays none. */
  decoys: z.prefault(decoys, true),
  /** Hosts of the agent's own model, beside its preset's. A decoy in a body for one of them is only quoted. */
  modelHosts: z._default(z.array(host), []),
  rules: z._default(z.array(rule).check(z.maxLength(100)), []),
});

/** The value of a policy's `tripwires` key. */
export const tripwiresSchema = z.prefault(fields, {});
export type TripwiresInput = z.input<typeof fields>;
export type TripwiresPolicy = z.output<typeof tripwiresSchema>;
export type TripwireRule = TripwiresPolicy["rules"][number];

/** Of a preset's hosts, the one that gets the conversation. */
const MODEL_HOSTS: Record<PresetName, string> = {
  "claude-code": "api.anthropic.com",
  "claude-code:login": "api.anthropic.com",
  codex: "api.openai.com",
  "codex:login": "chatgpt.com",
  gemini: "generativelanguage.googleapis.com",
  "gemini:login": "cloudcode-pa.googleapis.com",
};

/** A known model host is the agent's own if its preset, or one of its credentials, is for that host. */
export function withModelHosts(
  policy: TripwiresPolicy,
  preset: PresetName | undefined,
  credentials: CredentialsPolicy,
): TripwiresPolicy {
  const bound = Object.values(credentials).flatMap(({ hosts }) => hosts.map(({ host }) => host));
  const known = Object.entries(MODEL_HOSTS).flatMap(([name, host]) =>
    name === preset || bound.includes(host) ? host : [],
  );
  return { ...policy, modelHosts: [...new Set([...policy.modelHosts, ...known])] };
}
