import { CofferdamError, messageOf } from "../errors.ts";
import type { Recorder } from "../evidence/events.ts";
import type { DatabasePort } from "../policy/credentials/postgres.ts";
import type { GuestSetup, HttpRequest, Outbound, PushPort, Refusal } from "../policy/ports.ts";
import { printable } from "../text.ts";
import type { Service } from "./postgres/serve.ts";
import type { Secrets } from "./scrubber.ts";
import type { Tunnel } from "./tunnels.ts";

/** Whom a run acts for. */
export interface RunIdentity {
  run: string;
  tenant: string;
  agent: string;
  task?: string;
}

export interface RunContext {
  identity: RunIdentity;
  runDirectory: string;
  record: Recorder;
  /** Why nothing may be attached any more, once that is so. */
  ended(): string | undefined;
  /** Without it, a credential for a database is refused. */
  databases?: DatabasePort;
  pushes: PushPort;
}

/** What the broker lends to the source of one credential. */
export interface SupplyContext extends RunContext {
  /** The credential's name in the policy. */
  name: string;
  /** Every real value goes here before it is used, so that its echo is scrubbed. */
  secrets: Secrets;
}

/** The real values behind one placeholder. Failures are CofferdamErrors that hold no secret. */
export interface Supply {
  placeholder: string;
  /** What the sandbox gets beside the placeholder's own variable. */
  setup?: Partial<GuestSetup>;
  value(request: HttpRequest): Promise<string>;
  /** The current secret for a database and, where that comes with it, its role. */
  login?(): Promise<{ secret: string; user?: string }>;
  /** Takes the place of `value` where the scheme signs requests. */
  sign?(request: HttpRequest): Promise<Outbound | Refusal>;
  /** Takes the place of `value` where the credential is bound to `tcp://` hosts. */
  serve?(tunnel: Tunnel): Promise<void>;
  /** Where `serve` logs in to PostgreSQL. */
  database?: Service;
  /** Where a login is refreshed. */
  tokenEndpoint?: {
    serves(request: HttpRequest): boolean;
    /** The placeholder that the workload refreshes with. */
    refreshToken?: string;
    /** The token response, which holds only placeholders. */
    refresh(fields: Record<string, unknown>): Promise<object>;
  };
  close?(): Promise<void>;
}

/** What the workload is told when a credential cannot be had. A log that cannot be written stops the run instead. */
export function unavailable(name: string, error: unknown): Required<Refusal> & { name: string } {
  if (error instanceof CofferdamError && error.code === "log") throw error;
  const [cause = "", ...fix] = messageOf(error).split("\n  ");
  return {
    name,
    refused: `${name} is not available: ${printable(cause)}`,
    fix: ["Tell the operator", ...fix].join(". "),
  };
}
