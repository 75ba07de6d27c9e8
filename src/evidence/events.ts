export const EVENT_TYPES = [
  "run.start",
  "task",
  "exec",
  "exit",
  "dns",
  "egress",
  "syscall",
  "file",
  "credential",
  "limit",
  "policy",
  "pause",
  "resume",
  "snapshot",
  "tool",
  "approval",
  "tripwire",
  "kill",
  "run.end",
] as const;

export type EventType = (typeof EVENT_TYPES)[number];

/** What a layer reports. Further fields are free-form JSON, and never hold a secret, a query string or a body. */
export interface EventInput {
  type: EventType;
  /** The `seq` of the event that caused this one. */
  parent?: number;
  decision?: "allow" | "deny" | "ask";
  /** What the decision was about: `host:port` for egress, the name for DNS, the variable for a credential. */
  target?: string;
  reason?: string;
  /** On a refusal: the value of `--allow` that would have let it through, where there is one. */
  rule?: string;
  [field: string]: unknown;
}

/** An event as the log holds it. */
export interface RunEvent extends EventInput {
  seq: number;
  time: string;
  run: string;
  /** `run.start` has no cause and names itself. */
  parent: number;
  /** Covers this event and all before it. */
  hash?: string;
}

/**
 * Writes an event before it returns, and gives its `seq`. It throws when the log cannot be written, and the action
 * must then not happen. Floods of refusals are folded behind this call, so a layer reports every one.
 */
export type Recorder = (event: EventInput) => number;
