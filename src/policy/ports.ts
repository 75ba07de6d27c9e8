/** The types through which layers meet. No layer imports another: `sandbox` hands each one what it needs. */
import type { Duplex, Readable, Transform } from "node:stream";
import type { Action, Authorize, Question, Ruling } from "./actions.ts";

/** A canonical host name (lower case, ASCII, no trailing dot) and a port. */
export interface Destination {
  host: string;
  port: number;
}

/** An inspected request, in the one canonical form that rules match and that goes upstream. */
export interface HttpRequest extends Destination {
  /** True when the upstream connection is verified TLS. */
  secure: boolean;
  method: string;
  /** Canonical path, without the query. */
  path: string;
  /** The query with its `?`, or empty. */
  search: string;
  /** End-to-end headers under lower-case names, `host` included. A repeated header is an array. */
  headers: Record<string, string | string[]>;
  hasBody: boolean;
}

/** What a layer needs to have inside the sandbox. */
export interface GuestSetup {
  env: Record<string, string>;
  /** Keys are absolute paths, read-only inside, or start with `~/` for the sandbox's home. */
  files: Record<string, string | Uint8Array>;
}

/** A request that may go upstream, with any credential attached. */
export interface Outbound {
  headers: Record<string, string | string[]>;
  /** Replaces the request's query, where a scheme signs there. */
  search?: string;
  /** Rewrites the request body, where a scheme signs it chunk by chunk. */
  body?: Transform;
  /** Where a scheme signs the body's hash: gets the whole body, refused if over 16 MiB, and gives the headers. */
  signBody?(body: Buffer): Promise<Record<string, string | string[]>>;
}

export interface Refusal {
  refused: string;
  fix?: string;
}

/** A response that the gateway gives in place of the upstream's, such as to a token refresh. */
export interface Answer {
  /** Gets the request's body, which the gateway has refused if it is over 64 KiB. It never rejects. */
  answer(body: string): Promise<{ status: number; headers: Record<string, string>; body: string }>;
}

/** Removes real credentials from what an upstream sends back. */
export interface Scrubber {
  /** For a status text, a header or a trailer. */
  text(value: string): string;
  /**
   * For a decoded body. The output has the input's length, so framing stays valid, and bytes are held back only
   * while they could begin a secret.
   */
  stream(): Transform;
  /** The same for a protocol's messages, piece by piece. Nothing is held back of a `last` piece, which ends one. */
  messages(): (piece: Buffer, last: boolean) => Buffer;
  /** Whether the workload may be given this cookie. One that a server trades for a credential is as good as that. */
  allowsCookie?(name: string): boolean;
}

/** The gateway's view of the credential broker. */
export interface CredentialPort {
  /** Called for every request that egress rules allow. `parent` is the event of that request's connection or lookup. */
  attach(request: HttpRequest, parent?: number): Promise<Outbound | Refusal | Answer>;
  /** Undefined with no credential bound and no secret of the request's `own`, so that other responses go untouched. */
  scrubber(destination: Destination, own?: string): Scrubber | undefined;
  /** Makes `scrubber(destination)` cover a secret that the gateway holds itself, such as a registry's token. */
  protect(destination: Destination, secret: string): void;
  /**
   * For an allowed `tcp://` destination whose protocol the broker speaks (SSH): a function that serves the workload's
   * connection in place of the relay. `dial` connects under the gateway's address checks and budgets. One that
   * `watches` shows the workload's bytes to the `WatchPort` itself, as they are inside TLS.
   */
  terminator(
    destination: Destination,
  ): (((client: Duplex, dial: () => Promise<Duplex>) => Promise<void>) & { watches?: boolean }) | undefined;
}

/** Where the kernel enforces a sandbox's limits. What is not in `enforced` falls to the watchdog. */
export interface Cgroups {
  /** Files that a process writes to in order to join. */
  join: string[];
  /** Each file has a line that starts with `key` and counts the times that the limit was hit. */
  counters: { limit: "memory" | "pids"; file: string; key: string }[];
  enforced: ("memory" | "pids" | "cpus")[];
}

/** The isolation layer's view of the limits. */
export interface CgroupPort {
  /** A command to start the launcher through, which gives it a cgroup of its own. */
  wrapper?: { argv: string[]; env: Record<string, string> };
  /**
   * `scoped` is the launcher's process id if it was started through `wrapper`. `tasks` counts the host's threads.
   * `memory` replaces the policy's limit, for a VM that holds that inside.
   */
  create(tasks: number, scoped?: number, memory?: number): Cgroups;
}

/** A request that the egress rules let through. Nothing of it has been sent. */
export interface GatedRequest {
  request: HttpRequest;
  parent: number | undefined;
  /** Fires when the client has gone. */
  signal: AbortSignal;
  /**
   * The body from its start, until `enough` holds or it ends. It rejects past `limit`, with what gives the client a 413.
   * The body still goes upstream whole and unchanged.
   */
  read(limit: number, enough?: (bytes: Buffer) => boolean): Promise<Buffer>;
  /**
   * Starts a 200 response ahead of the upstream's, for a client that would give up, and gives the function that adds to
   * it. Of the reply or the upstream's response, only the body then follows.
   */
  begin(headers: Record<string, string>): (text: string) => void;
}

/** What a protocol's gate made of a request. The gate has logged its decision. */
export interface Admission {
  /** The cause of what follows. */
  parent?: number;
  /** A refusal in the protocol's own terms. Nothing goes upstream. */
  reply?: { status: number; headers: Record<string, string>; body: string };
  /** Gives a step for the response's body, which is then never compressed, and may change its length. */
  response?(head: { status: number; headers: HttpRequest["headers"] }): Transform | undefined;
}

/** Where a `git push` goes. `path` is the repository's, as the client wrote it. */
export interface PushOrigin extends Destination {
  path: string;
  parent?: number;
  signal?: AbortSignal;
}

/** Reads a push's commands from a stream, and decides on them. Gives the bytes that it read. */
export type PushPort = (input: Readable, origin: PushOrigin) => Promise<Buffer | Refusal>;

/** The gateway's view of authorization. */
export interface AuthorizationPort {
  authorize: Authorize;
  /** Undefined for a request that speaks no protocol with a gate of its own. */
  gateFor(request: HttpRequest): ((gated: GatedRequest) => Promise<Admission>) | undefined;
  /** The question that its gate will put, if any. It logs and changes nothing. */
  carriedBy(request: HttpRequest, body: Buffer): Promise<Question | undefined>;
  /** Calls back, once, if what was allowed would no longer be. Gives the function that stops that. */
  whileAllowed(action: Action, prior: Ruling, withdrawn: (reason: string) => void): () => void;
}

/** Sees what the workload tries to send, allowed or not, before it leaves. A refusal stops it. */
export interface WatchPort {
  /** A name that is looked up. */
  name(name: string): Refusal | undefined;
  /** A request's head, before any rule. */
  request(request: HttpRequest, parent: number | undefined): Refusal | undefined;
  /**
   * For a request's body, a WebSocket's unmasked messages or, with no request, the bytes under a `tcp://` rule. Gives the
   * function that sees each piece in turn, or undefined where there is nothing to look for.
   */
  stream(
    destination: Destination,
    request: HttpRequest | undefined,
    parent: number | undefined,
  ): ((piece: Buffer) => Refusal | undefined) | undefined;
}
