/** The tables. Times are milliseconds since 1970, and JSON is text, so that SQLite and PostgreSQL read alike. */
import type { Kysely } from "kysely";

export interface KeyRow {
  id: string;
  tenant: string;
  role: string;
  name: string;
  hash: string;
  created: number;
  revoked: number | null;
}

export interface SandboxRow {
  id: string;
  tenant: string;
  state: "starting" | "running" | "paused" | "ended";
  /** The state directory that holds its files. It never changes. */
  home: string;
  /** The server process that holds its processes, or is starting them. */
  owner: string | null;
  run: string | null;
  /** The private workspace, which forks and snapshots share. Null once it has been given up. */
  workspace: string | null;
  /** What a paused one resumes from. */
  snapshot: string | null;
  memory: number;
  /** Of that snapshot, in bytes. */
  stored: number;
  created: number;
  /** When something is next due: its timeout, the end of its pause, or that of its work's keeping. */
  due: number | null;
  /** JSON: all that no query goes by. */
  details: string;
}

export interface SnapshotRow {
  id: string;
  tenant: string;
  sandbox: string;
  home: string;
  workspace: string;
  stored: number;
  created: number;
  expires: number;
  details: string;
}

/** A replica is alive while it has a row. */
export interface ReplicaRow {
  id: string;
  home: string;
  address: string;
  port: number;
  /** By the database's clock. */
  expires: number;
}

/** The copy of a run's log that outlasts its replica. Its lines are in `events`. */
export interface LogRow {
  run: string;
  tenant: string;
  home: string;
  created: number;
  /** The one replica that may add to it. Null once it is closed. */
  writer: string | null;
  /** Of its last event. */
  seq: number;
  /** Signed, as in its file. */
  head: string;
  /** JSON: what a list of runs shows. */
  summary: string;
  /** What another replica needs to revoke the run's credentials and remove its pod. */
  remains: string | null;
  /** Its `home`, from when another process took it over until the file there has been replaced. */
  stale: string | null;
}

export interface Tables {
  settings: { name: string; value: string };
  tenants: { name: string };
  keys: KeyRow;
  sandboxes: SandboxRow;
  runs: { id: string; tenant: string; sandbox: string; created: number };
  snapshots: SnapshotRow;
  replicas: ReplicaRow;
  logs: LogRow;
  events: { run: string; seq: number; line: string };
  /** Orders to the kill switch, numbered without gaps. `details` is JSON. */
  kills: { seq: number; details: string };
  /** Revoked agents. An empty `tenant` stands for all. */
  revocations: { agent: string; tenant: string };
}

export type Database = Kysely<Tables>;
