/** Turns a request's key or token into a caller, and cuts the request off if that key is revoked. */

import { setMaxListeners } from "node:events";
import type { ServerResponse } from "node:http";
import type { HttpBindings } from "@hono/node-server";
import type { Context, MiddlewareHandler } from "hono";
import { type Buffers, forRequest, type Source } from "../allowance.ts";
import type { Config } from "../config.ts";
import { ServerError } from "../errors.ts";
import { grants, type Key, type Keys, type Permission, type Role, rolesWith, type TokenKind } from "../keys.ts";
import { Rates } from "../rates.ts";
import { report } from "../report.ts";
import type { Tenant } from "../tenants.ts";

/** Another process may revoke a key. New requests see that at once, and open ones within this time. */
const WATCH_MS = 200;
const FAILURES_PER_MINUTE = 600;
/** A wrong signature is tried with every sandbox and key, and needs no key to send. */
const SEARCH_MS_PER_MINUTE = 2000;

export interface Caller {
  tenant: Tenant;
  keyId: string;
  role: Role;
  /** For the log, such as `key 3f9a… (ci)`. */
  label: string;
  /** Aborts when the response has ended, the client has gone, or the key is revoked. */
  signal: AbortSignal;
  /** For what is kept while the request is open. It all goes back when `signal` aborts. */
  memory: Source;
  /** The tenant's, for what outlasts the request. */
  share: Source;
  can(permission: Permission): boolean;
  /** @throws ServerError 403 */
  require(permission: Permission): void;
}

export interface Env {
  Bindings: HttpBindings;
  /** `body` is set once it has been read whole, so that the request can still be passed on to another replica. */
  Variables: { caller: Caller; patience: number; body?: Buffer };
}

interface Open {
  key: Key;
  response: ServerResponse;
}

export const bearerIn = (authorization = "") => /^Bearer +(\S+)$/i.exec(authorization)?.[1];

export class Auth {
  readonly #keys: Keys;
  readonly #config: Config;
  readonly #buffers: Buffers;
  readonly #open = new Map<string, Set<Open>>();
  readonly #requests = new Rates("requests a second", 1000);
  readonly #failures = new Rates("failed attempts a minute", 60_000);
  readonly #searches = new Rates("milliseconds a minute spent on wrong signatures", 60_000);
  readonly #watch: NodeJS.Timeout;

  constructor(keys: Keys, config: Config, buffers: Buffers) {
    this.#buffers = buffers;
    this.#keys = keys;
    this.#config = config;
    const look = () => this.cutRevoked().catch((error) => report("cannot look for revoked keys", error));
    this.#watch = setInterval(look, WATCH_MS).unref();
  }

  /**
   * Middleware that takes a key from `X-API-Key` or `Authorization: Bearer`, and sets `c.var.caller`.
   *
   * @example
   * app.get("/sandboxes/:id", auth.needs("read"), async (c) => c.json(await fleet.get(c.var.caller, c.req.param("id"))));
   */
  needs(permission: Permission): MiddlewareHandler<Env> {
    return async (c, next) => {
      const secret = c.req.header("x-api-key") ?? bearerIn(c.req.header("authorization"));
      const key = secret ? await this.#keys.find(secret) : undefined;
      const isKill = permission === "kill" && key !== undefined && grants(key.role, permission);
      this.#admit(c, key, "API key", isKill).require(permission);
      await next();
    };
  }

  /** A token for one sandbox, which the caller has looked up. It is the same each time, and dies with the caller's key. */
  token(caller: Caller, sandbox: string, kind: TokenKind): string {
    caller.require("run");
    return this.#keys.token(caller.keyId, sandbox, kind);
  }

  /** The caller behind a sandbox's token. It sets `c.var.caller`. Use it for that sandbox alone. */
  async byToken(c: Context<Env>, sandbox: string, kind: TokenKind, token: string | undefined): Promise<Caller> {
    return this.#admit(c, token ? await this.#keys.behind(token, sandbox, kind) : undefined, `${kind} token`);
  }

  /** For a signed URL, which carries no token: finds the one among `sandboxes` whose access token `proves` accepts. */
  async byProof(
    c: Context<Env>,
    sandboxes: () => Promise<{ id: string; tenant: string }[]>,
    proves: (accessToken: string) => boolean,
  ): Promise<{ caller: Caller; sandbox: string }> {
    const from = c.env.incoming.socket.remoteAddress ?? "";
    this.#searches.require(from, SEARCH_MS_PER_MINUTE);
    const keys = (await this.#keys.list()).filter(({ role, revoked }) => !revoked && grants(role, "run"));
    const [all, began] = [await sandboxes(), performance.now()];
    // Many may have passed the first look together.
    this.#searches.require(from, SEARCH_MS_PER_MINUTE);
    for (const { id, tenant } of all) {
      const key = keys.find((each) => each.tenant === tenant && proves(this.#keys.token(each.id, id, "access")));
      if (key) return { caller: this.#admit(c, key, "signature"), sandbox: id };
    }
    this.#searches.spend(from, SEARCH_MS_PER_MINUTE, performance.now() - began);
    return this.#refuse(c, "signature");
  }

  #refuse(c: Context<Env>, what: string): never {
    this.#failures.take(c.env.incoming.socket.remoteAddress ?? "", FAILURES_PER_MINUTE);
    throw new ServerError(401, `the ${what} is missing, unknown or revoked`);
  }

  /** The kill switch has limits of its own, or the agent that it is meant for could use them up. */
  #admit(c: Context<Env>, key: Key | undefined, what: string, isKill = false): Caller {
    const tenant = key && key.revoked === null ? this.#config.tenants.get(key.tenant) : undefined;
    if (!key || !tenant) return this.#refuse(c, what);
    const line = isKill ? `${tenant.name} kills` : tenant.name;
    this.#requests.take(line, tenant.rate.requestsPerSecond);
    const open = this.#open.get(line) ?? new Set();
    if (open.size >= tenant.rate.openRequests) {
      throw new ServerError(429, `the tenant has ${open.size} requests open, which is its limit`);
    }
    const entry = { key, response: c.env.outgoing };
    const over = new AbortController();
    setMaxListeners(0, over.signal);
    const close = () => {
      open.delete(entry);
      over.abort(new ServerError(499, "the request has ended"));
    };
    this.#open.set(line, open.add(entry));
    if (entry.response.closed) close();
    else entry.response.once("close", close);
    const caller = callerOf(key, tenant, over.signal, this.#buffers.shareOf(tenant.name));
    c.set("caller", caller);
    return caller;
  }

  /** How many requests have been admitted and have not ended. */
  get open(): number {
    return [...this.#open.values()].reduce((total, { size }) => total + size, 0);
  }

  /** Ends the open requests of keys that have been revoked, and of tenants that are gone. */
  async cutRevoked(): Promise<void> {
    const open = [...this.#open.values()].flatMap((set) => [...set]);
    if (open.length === 0) return;
    const revoked = await this.#keys.revokedAmong([...new Set(open.map(({ key }) => key.id))]);
    for (const { key, response } of open) {
      if (revoked.includes(key.id) || !this.#config.tenants.has(key.tenant)) response.destroy();
    }
  }

  close(): void {
    clearInterval(this.#watch);
  }
}

export function callerOf({ id, role, name }: Key, tenant: Tenant, signal: AbortSignal, share: Source): Caller {
  return {
    ...{ share, memory: forRequest(share, signal) },
    ...{ tenant, keyId: id, role, signal, label: `key ${id}${name && ` (${name})`}` },
    can: (permission) => grants(role, permission),
    require(permission) {
      if (grants(role, permission)) return;
      const roles = rolesWith(permission);
      throw new ServerError(403, `this needs a key with the role ${roles.join(" or ")}, and this key's is ${role}`);
    },
  };
}
