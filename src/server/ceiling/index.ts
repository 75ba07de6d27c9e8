/** The one way from what a client asks to a policy. It is pure. */
import { posix } from "node:path";
import { USER } from "../../isolation/etc.ts";
import { isWithin } from "../../paths.ts";
import { type EgressRule, formatRule } from "../../policy/egress/index.ts";
import { locateInObject } from "../../policy/layer.ts";
import { parseWith } from "../../policy/problems.ts";
import { PROFILE_NAMES, PROFILES } from "../../policy/profiles.ts";
import { policySchema, type Settings } from "../../policy/schema.ts";
import type { Isolation, PolicyInput } from "../../policy/types.ts";
import { formatDuration, formatSize } from "../../policy/units.ts";
import { ServerError } from "../errors.ts";
import { type Ask, parseAsk } from "./ask.ts";
import { atMost, refuse } from "./refuse.ts";
import { within } from "./rules.ts";
import { narrowChecks } from "./strictness.ts";

export { type Ask, askSchema, overlay, parseAsk } from "./ask.ts";

/** E2B's working directory. */
export const DEFAULT_INSIDE = "/home/user";
const SYSTEM = ["/proc", "/sys", "/dev", "/run", "/etc", "/usr", "/bin", "/sbin", "/var/run", "/.cofferdam"];
const STRENGTH: Record<Isolation, number> = { container: 0, gvisor: 1, wasm: 1, microvm: 2 };

/** The most that a tenant's sandboxes may be granted. */
export interface Ceiling {
  tenant: string;
  /** As the operator wrote it. */
  input: PolicyInput;
  /** The same, checked. */
  settings: Pick<Settings, "egress">;
  /** The most, and what a client gets that names none. `timeout` bounds one stretch of running. */
  limits: { memory: number; cpus?: number; pids: number; disk: number; timeout: number };
  /** Those that a client may name, beside the policy's own. */
  images: string[];
  /** What the policy's paths are relative to. */
  base: string;
}

/** What the operator adds through a template. */
export type Offer = Pick<PolicyInput, "image">;

export interface Grant {
  /** Its workspace has no path yet. */
  policy: PolicyInput;
  /** Where the workspace appears. */
  inside: string;
  /** In milliseconds, if the client named one. */
  timeout?: number;
}

function narrowTier({ input }: Ceiling, ask: Ask): Pick<PolicyInput, "profile" | "isolation"> {
  const least = input.profile ?? "generated";
  const floor = input.isolation ?? PROFILES[least].floor;
  const { profile = least } = ask;
  if (PROFILE_NAMES.indexOf(profile) < PROFILE_NAMES.indexOf(least)) {
    refuse("profile", `"${profile}" is weaker than the ceiling's "${least}"`);
  }
  const { isolation = PROFILES[profile].tiers.includes(floor) ? floor : PROFILES[profile].floor } = ask;
  if (STRENGTH[isolation] < STRENGTH[floor]) refuse("isolation", `${isolation} is weaker than the ceiling's ${floor}`);
  const isSideways = input.isolation && isolation !== floor && STRENGTH[isolation] === STRENGTH[floor];
  if (isSideways) refuse("isolation", `the ceiling names ${floor}`);
  return { profile, isolation };
}

function narrowEgress({ input, settings }: Ceiling, asked: Settings["egress"]): PolicyInput["egress"] {
  const { allow = [], ask = [], deny = [], budget } = settings.egress ?? {};
  const spell = (rule: EgressRule) => ("tcp" in rule ? formatRule(rule) : rule);
  const granted = (key: "allow" | "ask") =>
    (asked?.[key] ?? []).flatMap((rule) => {
      // What lies only within an `ask` rule is still held, since those always apply and beat `allow`.
      const rules = within(rule, [...allow, ...ask]);
      return rules.length > 0 ? rules : refuse(`egress.${key}`, `${formatRule(rule)} is not within the ceiling`);
    });
  return {
    ...input.egress,
    allow: granted("allow").map(spell),
    ask: [...ask, ...granted("ask")].map(spell),
    deny: [...deny, ...(asked?.deny ?? [])].map(spell),
    budget: {
      sent: atMost("egress.budget.sent", asked?.budget.sent, budget?.sent, formatSize),
      requests: atMost("egress.budget.requests", asked?.budget.requests, budget?.requests, String),
    },
  };
}

function insideOf(path = DEFAULT_INSIDE): string {
  const inside = posix.resolve("/", path);
  const covers = [...SYSTEM, "/tmp", "/var/tmp", "/root", `/home/${USER}`].some((other) => isWithin(other, inside));
  const isSystem = SYSTEM.some((other) => isWithin(inside, other)) || /^\/lib(x?32|64)?(\/|$)/.test(inside);
  if (path.startsWith("/") && !/\p{Cc}/u.test(path) && !covers && !isSystem) return inside;
  const message = "policy.workspace.path: the workspace cannot appear there\n  Give an absolute path such as /work.";
  throw new ServerError(400, message, { kind: "policy" });
}

/**
 * Starts from the ceiling, so that all which a client cannot name (deny and ask rules, authorization, tripwires, pins,
 * mounts, exports) stays as the operator wrote it. Egress and credentials are granted only where asked for.
 *
 * @throws ServerError 403 for what lies beyond the ceiling, and CofferdamError for what is malformed.
 */
export function narrow(ceiling: Ceiling, request: unknown, offer: Offer = {}): Grant {
  const { input, limits: most } = ceiling;
  const ask = parseAsk(request);
  const { credentials: names = [], workspace, ...rest } = ask;
  const asked = parseWith(policySchema, rest, locateInObject);

  const { image = offer.image ?? input.image } = ask;
  if (image !== undefined && ![offer.image, input.image, ...ceiling.images].includes(image)) {
    refuse("image", "that image is not offered to this tenant");
  }
  if (ask.root && !input.root) refuse("root", "the ceiling does not let a workload be root");
  const credentials = names.toSorted().map((name) => {
    if (Object.hasOwn(input.credentials ?? {}, name)) return [name, input.credentials?.[name]];
    return refuse("credentials", `the ceiling has no credential named ${JSON.stringify(name)}`);
  });
  // The ceiling's authorization rules and revocations may go by these.
  for (const key of ["agent", "task"] as const) {
    if (input[key] && (ask[key] ?? input[key]) !== input[key]) refuse(key, `the ceiling fixes it as ${input[key]}`);
    if (!input[key] && ask[key] !== undefined && input.authorization?.cedar?.length) {
      refuse(key, "the ceiling's Cedar policies may go by it, so only the ceiling can set it");
    }
  }
  const limit = (key: keyof typeof most, format: (n: number) => string) =>
    atMost(`limits.${key}`, asked.limits?.[key], most[key], format);
  limit("timeout", formatDuration);

  const policy: PolicyInput = {
    ...input,
    ...narrowTier(ceiling, ask),
    ...narrowChecks(input, ask, asked),
    ...(workspace?.reveal && { workspace: { reveal: workspace.reveal } }),
    tenant: ceiling.tenant,
    agent: ask.agent ?? input.agent,
    task: ask.task ?? input.task,
    image,
    root: image === undefined ? ask.root : (ask.root ?? input.root),
    env: { ...input.env, ...asked.env },
    egress: narrowEgress(ceiling, asked.egress),
    credentials: Object.fromEntries(credentials),
    limits: {
      memory: limit("memory", formatSize),
      cpus: limit("cpus", String),
      pids: limit("pids", String),
      disk: limit("disk", formatSize),
    },
  };
  return { policy, inside: insideOf(workspace?.path), timeout: asked.limits?.timeout };
}
