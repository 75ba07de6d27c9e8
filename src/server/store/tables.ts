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
  workspace: string;
  stored: number;
  created: number;
  expires: number;
  details: string;
}

export interface Tables {
  settings: { name: string; value: string };
  tenants: { name: string };
  keys: KeyRow;
  sandboxes: SandboxRow;
  runs: { id: string; tenant: string; sandbox: string; created: number };
  snapshots: SnapshotRow;
}

export type Database = Kysely<Tables>;
