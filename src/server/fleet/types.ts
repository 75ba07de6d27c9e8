import type { Isolation } from "../../policy/types.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { Ending, SandboxOptions } from "../../sandbox/types.ts";
import type { Ask, Offer } from "../ceiling/index.ts";
import type { Caller } from "../http/auth.ts";
import type { SandboxRow } from "../store/tables.ts";
import type { Tenant } from "../tenants.ts";

export interface Template {
  name: string;
  /** What a client gets without asking. It, too, must lie within the tenant's ceiling. */
  ask?: Ask;
  /** On the operator's word: no client could name these. */
  offer?: Offer;
}

export interface Templates {
  /** @throws ServerError 404 if there is none, or it is not this tenant's. */
  find(tenant: Tenant, name: string): Promise<Template>;
}

/** Where this process stands among replicas. */
export interface Whereabouts {
  /** This state directory. */
  home: string;
  /** This process. */
  owner: string;
  /**
   * False if no replica that runs has that home.
   *
   * @throws ServerError if another has. The caller's request is then passed on to that one.
   */
  isHere(caller: Caller, home: string): Promise<boolean>;
  /** @throws ServerError 503 once other replicas may have taken this one for dead. */
  requireAlive(): void;
}

export interface Lifecycle {
  onTimeout: "kill" | "pause";
  /** A pause at the timeout keeps memory and processes. */
  keepMemory: boolean;
  /** `enter` resumes it when it is paused. */
  autoResume: boolean;
  /** Its work is deleted when its client ends it or its time is up. After a crash or the kill switch, that is kept. */
  disposable: boolean;
}

export interface CreateRequest extends Partial<Lifecycle> {
  /** By default, `base`. */
  template?: string;
  /** One of the tenant's snapshots, by its id or its name. It decides the template. */
  from?: string;
  /** With `from`. */
  filesOnly?: boolean;
  /** An ended run of the tenant's, whose unapplied work this sandbox takes over. */
  continue?: string;
  /** As the client sent it: it is checked here. */
  policy?: unknown;
  /** In milliseconds. By default the policy's, or else an hour. */
  timeout?: number;
  metadata?: Record<string, string>;
  /** A front end's own JSON, such as E2B's `envVars`. It is stored, and forks inherit it. */
  data?: Record<string, unknown>;
  /** With any of these, no pool serves the request. */
  options?: Pick<SandboxOptions, "trigger" | "traceparent">;
  /** Fills the new, empty workspace on the host before the start. What it holds then is the baseline of `diff`. */
  fill?(directory: string): Promise<void>;
}

/** A sandbox as it is stored. Its id outlives pauses and restarts. Each stretch of running is a run, with its own log. */
export interface Hosted extends Omit<SandboxRow, "details">, Lifecycle {
  template: string;
  /** What the client asked for, without the template's part. */
  ask: Ask;
  /** Where the workspace appears inside. */
  inside: string;
  isolation: Isolation;
  agent: string;
  limits: { memory: number; cpus?: number; pids: number; disk: number };
  metadata: Record<string, string>;
  data: Record<string, unknown>;
  /** The key that made it. */
  keyId: string;
  /** When it last started or resumed. */
  started: number;
  /** The timeout that it was last given, in milliseconds. */
  timeout: number;
  /** When that runs out. */
  deadline: number;
  /** The server paused it, for idleness or to shut down. Its timeout runs on, and any use resumes it. */
  parked?: boolean;
  /** Another replica ended it, and its work, if any, is still to be measured or deleted in its home. */
  stranded?: "kept" | "discarded";
  ending?: Ending;
  detail?: string;
  ended?: number;
}

export interface Entered {
  hosted: Hosted;
  /** Another object after most pauses. Key what belongs to one run by it, and drop that at `box.ended`. */
  box: Sandbox;
}

export interface ListQuery {
  metadata?: Record<string, string>;
  /** By default 100, and at most 1,000. */
  limit?: number;
  /** `next` of the page before. */
  after?: string;
  /** By when they were created. By default, newest first. */
  order?: "asc" | "desc";
  where?(hosted: Hosted): boolean;
}

export interface Page<Item> {
  items: Item[];
  next?: string;
}

export interface HostedSnapshot extends Pick<Hosted, "tenant" | "home" | "template" | "ask" | "data" | "isolation"> {
  id: string;
  sandbox: string;
  run: string;
  /** It leads to the newest snapshot that has it. */
  name?: string;
  workspace: string;
  image?: string;
  memory: boolean;
  /** In bytes. */
  stored: number;
  created: number;
  expires: number;
}

export interface SnapshotRequest {
  name?: string;
  /** A duration, or milliseconds. By default, as long as the tenant keeps paused sandboxes. */
  expires?: string | number;
  filesOnly?: boolean;
}
