/** What a log says was attempted, as far as it says. */
import type { LoggedAction } from "../../authorization/loggable.ts";
import type { RunEvent } from "../../evidence/events.ts";
import type { Action } from "../../policy/actions.ts";
import { canonicalHost } from "../../policy/egress/host.ts";
import type { Destination } from "../../policy/ports.ts";

/** The log cuts a path, a list of methods and a list of actions at these. */
const LOGGED = { path: 1024, methods: 8, actions: 100 };

/** The ways in which the rules refuse. Any other refusal is another guard's: a budget's, an address's, a credential's. */
const BY_RULES = new RegExp(
  [
    "^denied by the (?:rule|Cedar policy) ",
    "^the Cedar policy ",
    "^it could not be decided",
    "no (?:tcp:// )?rule allows it$",
    "^the rules for this host allow only ",
    "needs every request here inspected$",
    "^the \\w+ preset is read-only",
  ].join("|"),
);

export function refusedByRules({ reason = "", fix }: RunEvent): boolean {
  return BY_RULES.test(reason) || /^Change the lists of the policy/.test(`${fix}`);
}

export function destinationOf({ target = "" }: RunEvent): Destination | undefined {
  const [, name = "", port] = /^(.*):(\d+)$/.exec(target) ?? [];
  const host = canonicalHost(name);
  return host === undefined ? undefined : { host, port: Number(port) };
}

export interface Recorded {
  actions: LoggedAction[];
  /** What the log left out of them. */
  missing?: string;
}

/** Undefined for an event that names no action, such as the refusal of what could not be parsed. */
export function recordedIn(event: RunEvent): Recorded | undefined {
  if (event.type === "tool") {
    if (!Array.isArray(event.actions) || event.actions.length === 0) return undefined;
    const actions = event.actions as LoggedAction[];
    const cut = actions.length >= LOGGED.actions;
    return { actions, missing: cut ? `only its first ${LOGGED.actions} actions were logged` : undefined };
  }
  const destination = destinationOf(event);
  if (!destination) return undefined;
  const { method, path, protocol } = event;
  if (protocol === "tcp") return { actions: [{ kind: "connect", ...destination }] };
  if (typeof method !== "string" || typeof path !== "string") return undefined;
  const methods = Array.isArray(event.methods) ? event.methods.map(String) : [method];
  const cut = path.length >= LOGGED.path || methods.length >= LOGGED.methods;
  const actions: Action[] = [{ kind: "http", ...destination, methods, path }];
  return { actions, missing: cut ? "only the start of its path or methods was logged" : undefined };
}

export function describeAction(action: Action): string {
  switch (action.kind) {
    case "http":
      return `${action.methods.join()} ${action.host}:${action.port}${action.path}`;
    case "connect":
      return `tcp://${action.host}:${action.port}`;
    case "sql":
      return `${[action.command, action.tables.join(", ")].join(" ").trim()} (${action.effect}) in ${action.database}`;
    case "push":
      return `${action.change} ${action.ref} of ${action.host}/${action.repository}`;
    case "mcp":
      return `mcp ${action.server} ${action.tool}`;
    case "tool":
      return `tool ${action.tool}`;
  }
}
