import type { HttpRequest, Outbound, Refusal } from "../../policy/ports.ts";

/** What the broker lends a minter. */
export interface MintContext {
  run: string;
  /** The long-lived key, from the credential's `from`. */
  key(): Promise<string>;
  /** The text of an `env:` or `file:` source that the minter's settings name. */
  read(source: string): Promise<string>;
  /** The run's signed identity. Not called by `reclaim`. */
  identity(audience: string): Promise<string>;
}

/** JSON that revokes a lease after a crash. It is worthless without the long-lived key. */
export interface LeaseRecord {
  version: 1;
  /** Which kind of handle it is. */
  kind: "lease" | "accessor" | "sealed";
  handle: string;
  /** When the lease is surely dead, where that is known. */
  expiresAt?: number;
}

/** One run's short-lived credential. */
export interface Lease {
  /** What replaces the placeholder. */
  secret: string;
  /** Everything to scrub from responses, `secret` included. */
  secrets: string[];
  /** Milliseconds since the epoch; `Infinity` where it lasts until it is revoked. */
  expiresAt: number;
  /** Store it before the lease is used. Absent where the provider cannot revoke, and the lease can only expire. */
  record?: LeaseRecord;
  /** Further variables for the sandbox. None is secret. */
  env?(placeholder: string): Record<string, string>;
  /**
   * Where the scheme signs requests, this takes the place of swapping the placeholder. Call it for a bound request
   * whose `Authorization` or query holds the placeholder.
   */
  sign?(request: HttpRequest, placeholder: string): Promise<Outbound | Refusal>;
  /** Where the secret is a database's password, its role. */
  user?: string;
  /** Extends this lease in place and moves `expiresAt`. False when it can go no further: mint another. */
  renew?(): Promise<boolean>;
  /** Safe to repeat. Absent exactly when `record` is. */
  revoke?(): Promise<void>;
}

/** Every call has a deadline, and fails with a CofferdamError that holds no secret. */
export interface Minter {
  mint(): Promise<Lease>;
  /** Revokes what a crashed run left. Safe to repeat; keep the record if it throws. */
  reclaim(record: LeaseRecord): Promise<void>;
}
