/** A credential's `postgres` key, and the types through which the broker hands a connection to the gate. */
import type { Duplex } from "node:stream";
import * as z from "zod/mini";
import type { Destination, Refusal, WatchPort } from "../ports.ts";

export const postgresSchema = z.strictObject({
  /** The only database that may be opened. */
  database: z.optional(z.string().check(z.minLength(1))),
  /** A PEM file added to the host's trust store for the database's certificate. */
  ca: z.optional(z.string().check(z.minLength(1))),
  /** By default true, unless the host is pinned to loopback and there is no `ca`. Without TLS, only SCRAM is spoken. */
  tls: z.optional(z.boolean()),
});

export type PostgresSettings = z.output<typeof postgresSchema>;

/** A connection whose login has just succeeded. The server's next message is the one after AuthenticationOk. */
export interface DatabaseLogin {
  client: Duplex;
  server: Duplex;
  destination: Destination;
  database: string;
  user: string;
  /** The event of the login. */
  parent: number | undefined;
  /** Must see all that the client sends from here on. */
  look?(piece: Buffer): Refusal | undefined;
  /** All that the server sends goes through it. A `last` piece ends with a message. */
  scrub?(piece: Buffer, last: boolean): Buffer;
}

export interface DatabaseGate {
  /** Settles when the client's side is closed. */
  serve(login: DatabaseLogin): Promise<void>;
  /** Hears a cancel request. True if the server must get it: the session is this run's, and nothing of it is held. */
  cancel(destination: Destination, key: Buffer): boolean;
}

/** What the broker needs of other layers to serve a database. */
export interface DatabasePort {
  gate(): Promise<DatabaseGate>;
  /** Only here are a session's bytes in the clear. */
  watch: WatchPort | undefined;
  /** From the run's CA, as PEM. */
  certificate(host: string): { cert: string; key: string };
  /** Whether the policy pins the name to a loopback address. */
  isLocal(host: string): boolean;
}
