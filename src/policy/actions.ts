/** What a workload can ask to do, as the one decision point sees it, and the types through which gates reach that. */
import type { EventInput } from "../evidence/events.ts";
import type { Destination } from "./ports.ts";

export interface HttpAction extends Destination {
  kind: "http";
  /** Every method that a server could take the request to have. A WebSocket's is `WEBSOCKET`. */
  methods: string[];
  path: string;
}

/** A connection under a `tcp://` rule. */
export interface ConnectAction extends Destination {
  kind: "connect";
}

export interface McpAction {
  kind: "mcp";
  server: string;
  tool: string;
  input: Record<string, unknown>;
  /** How the tool's definition compares with the one that was accepted before. */
  definition: "same" | "new" | "changed";
}

/** What a statement does. `unbounded` is an `UPDATE` or `DELETE` with no `WHERE`, and `opaque` cannot be classified. */
export type SqlEffect =
  "read" | "session" | "write" | "unbounded" | "create" | "alter" | "drop" | "truncate" | "grant" | "opaque";

/** One statement, or one that is nested in another. */
export interface SqlAction extends Destination {
  kind: "sql";
  database: string;
  effect: SqlEffect;
  /** Such as `DROP TABLE`. */
  command: string;
  /** As written: `users` or `public.users`. */
  tables: string[];
}

/** One ref of a `git push`. */
export interface PushAction extends Destination {
  kind: "push";
  /** The path, without the slash before it or `.git` after it. */
  repository: string;
  /** Such as `refs/heads/main`. */
  ref: string;
  /** `force` is an update that is not shown to be a fast-forward. */
  change: "create" | "update" | "force" | "delete";
}

/** A tool of the host application, or of an agent CLI. */
export interface ToolAction {
  kind: "tool";
  tool: string;
  input: Record<string, unknown>;
}

export type Action = HttpAction | ConnectAction | McpAction | SqlAction | PushAction | ToolAction;

export interface Ruling {
  effect: "allow" | "ask" | "deny";
  /** Names the rule. */
  reason: string;
}

/** Actions that happen together or not at all. The strictest ruling among them counts. */
export interface Question {
  actions: [Action, ...Action[]];
  /** What the egress rules made of an `http` or a `connect` action. */
  prior?: Ruling;
  /** A short name for the log and the receipt. It holds no value that the workload sent. */
  target: string;
  /**
   * Exactly what will happen, by label, for the person who is asked: the statement and its parameters, the query and the
   * body. A grant is bound to it, and it is never logged. It is called only when the action is held.
   */
  shown(): Record<string, string> | Promise<Record<string, string>>;
  /** What a protocol's gate will ask about next, such as the call in a request. It is called after `shown`. */
  carries?(): Promise<Question | undefined>;
  /** The event that caused it. */
  parent?: number;
  /** Fires when whoever asked has gone. */
  signal?: AbortSignal;
  /** When whoever asked will give up, if that is known, in milliseconds since 1970. A person is told that time. */
  deadline?: number;
  /** By default a decision is a `tool` event with `actions`. This replaces or adds to its fields. */
  event?: Partial<EventInput>;
  /** The caller logs the outcome itself, before it acts. A hold is logged in any case. */
  logsOutcome?: boolean;
}

export interface Verdict {
  allowed: boolean;
  /** For the workload too. */
  reason: string;
  /** The last event about it, to name as the cause of what follows. */
  seq: number | undefined;
}

/** Decides, logs, and holds for a person where the policy asks. It is a promise only then. It throws if the log fails. */
export type Authorize = (question: Question) => Verdict | Promise<Verdict>;
