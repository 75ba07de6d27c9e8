/** One server among several. docs/replicas.md describes the whole. */
import type { RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Context, MiddlewareHandler } from "hono";
import type { Operator } from "../../assessment/operator.ts";
import { EventLog } from "../../evidence/log.ts";
import { placeOrder } from "../../sandbox/containment/kill-order.ts";
import { reclaim } from "../../sandbox/runs/reclaim.ts";
import type { Config } from "../config.ts";
import { targetOf } from "../e2b/target.ts";
import { ServerError } from "../errors.ts";
import type { Fleet, Whereabouts } from "../fleet/index.ts";
import type { Caller, Env } from "../http/auth.ts";
import { bind } from "../http/listen.ts";
import { report } from "../report.ts";
import { BlockingConnection } from "../store/blocking.ts";
import { clientSettings, connect, readAddress } from "../store/postgres.ts";
import type { Database } from "../store/tables.ts";
import { ownAddress } from "./address.ts";
import { copyTo, type Member } from "./archive.ts";
import { Copies } from "./copies.ts";
import { forward } from "./forward.ts";
import { Hop, type Peer } from "./hop.ts";
import { Lease } from "./lease.ts";
import { callOperator, sharedOperator, withoutBorrowed } from "./operator.ts";
import { Orders } from "./orders.ts";
import { Reaper } from "./reaper.ts";
import { Revocations } from "./revocations.ts";
import { installKeys, openSecret } from "./secret.ts";

/** For orders and revocations that came by no call. */
const LISTEN_MS = 200;
const REAP_MS = 1000;
const MEND_MS = 5000;
const TIDY_MS = 600_000;

export class Replica implements Whereabouts {
  readonly home: string;
  readonly owner: string;
  /** Aborts, with the cause, when the others may take this replica for dead. It must then stop all that it runs. */
  readonly lost: AbortSignal;
  /** How many requests it is passing on. */
  forwarding = 0;
  readonly #member: Member;
  readonly #hop: Hop;
  readonly #copies: Copies;
  readonly #orders: Orders;
  readonly #reaper: Reaper;
  readonly #revocations: Revocations;
  readonly #elsewhere = new WeakMap<Caller, Peer>();
  readonly #closing = new AbortController();

  private constructor(member: Member) {
    this.home = member.home;
    this.owner = member.lease.id;
    this.lost = member.lease.lost;
    this.#member = member;
    this.#hop = new Hop(member);
    this.#copies = new Copies(member);
    this.#orders = new Orders(member);
    this.#reaper = new Reaper(member);
    this.#revocations = new Revocations(member.database);
  }

  /** From here on, every log of this process is copied. Whatever has to be undone goes onto `undo`. */
  static async join(
    settings: NonNullable<Config["replicas"]>,
    { database, home }: { database: Database; home: string },
    undo: (() => unknown)[],
  ): Promise<Replica> {
    const derive = await openSecret(settings.secret, database);
    await installKeys(derive);
    const url = await readAddress(settings.database);
    const address = await ownAddress(settings.address, url);
    // A connection that hangs is given up while there is time for another.
    const patience = Math.round(settings.lease / 3);
    const [renewing, writing] = [connect(url, patience, 1), new BlockingConnection(clientSettings(url, patience))];
    undo.push(() => Promise.all([renewing.destroy(), writing.close()]));
    const member = { database, home, derive, lease: new Lease(renewing, settings.lease), closing: new Set<string>() };
    const replica = new Replica(member);
    const { listener } = replica.#hop;
    undo.push(() => replica.#leave());
    await bind(listener, address, settings.port);
    await member.lease.take({ home, address, port: (listener.address() as AddressInfo).port });
    EventLog.copyFor = () => copyTo(writing, member, (run) => replica.#copies.expect(run));
    await replica.#orders.catchUp();
    await replica.#revocations.share();
    await replica.#reaper.sealLogs();
    return replica;
  }

  /** Call once the fleet has recovered. `local` gives this replica's own operators. */
  async serve(fleet: Fleet, handle: RequestListener, local: (tenant: string) => Operator): Promise<void> {
    await this.#heedTakeovers();
    this.#hop.open(handle, {
      heed: (seq: number) => this.#orders.heed(seq),
      operator: (tenant: string, name: keyof Operator, parameters: unknown[]) =>
        callOperator(withoutBorrowed(local(tenant)), name, parameters),
    });
    void this.#every(LISTEN_MS, "look for orders to kill", () => this.#orders.relay().then(() => this.#orders.heed()));
    void this.#every(LISTEN_MS, "share revocations", () => this.#revocations.share());
    void this.#every(REAP_MS, "look after the other replicas", async () => {
      await this.#reaper.reap(fleet);
      await this.#hop.dropDead(() => this.#peers());
      await this.#heedTakeovers();
    });
    void this.#every(MEND_MS, "close its logs", () => this.#reaper.sealOwn());
    void this.#every(TIDY_MS, "tidy the copies of logs", () => this.#copies.tidy());
  }

  /** A fault is reported once, however long it lasts. */
  async #every(period: number, what: string, action: () => Promise<unknown>): Promise<void> {
    const { signal } = this.#closing;
    for (let isFailing = false; !signal.aborted && this.#member.lease.isHeld(); ) {
      try {
        await action();
        isFailing = false;
      } catch (error) {
        if (!isFailing && !signal.aborted) report(`cannot ${what}`, error);
        isFailing = true;
      }
      await sleep(period, undefined, { signal }).catch(() => {});
    }
  }

  /** A run whose log another replica has closed must not go on here. */
  async #heedTakeovers(): Promise<void> {
    const claimed = await this.#copies.refresh();
    for (const run of claimed) placeOrder(run, { by: "another replica", time: new Date().toISOString() });
    if (claimed.length > 0) await reclaim();
  }

  #others() {
    return this.#member.database.selectFrom("replicas").selectAll("replicas").where("replicas.home", "!=", this.home);
  }

  #peers(): Promise<Peer[]> {
    return this.#others().execute();
  }

  async isHere(caller: Caller, home: string): Promise<boolean> {
    if (home === this.home) return true;
    const peer = await this.#others().where("home", "=", home).executeTakeFirst();
    if (!peer) return false;
    this.#elsewhere.set(caller, peer);
    throw new ServerError(503, `this is on the replica ${home}`);
  }

  requireAlive(): void {
    this.#member.lease.require();
  }

  #pass(c: Context<Env>, peer: Peer): Promise<Response> {
    if (!c.env.outgoing.closed) this.forwarding++;
    c.env.outgoing.once("close", () => this.forwarding--);
    return forward(c, this.#hop, peer);
  }

  /** What names its sandbox in a header goes on unread. The rest goes on once a route finds that it is in the wrong place. */
  readonly forward: MiddlewareHandler<Env> = async (c, next) => {
    this.requireAlive();
    if (this.#hop.isForwarded(c.env.incoming)) return next();
    const id = targetOf(c)?.id;
    const owner = this.#others().innerJoin("sandboxes", "sandboxes.home", "replicas.home");
    const named = id && (await owner.where("sandboxes.id", "=", id).executeTakeFirst());
    if (named) return this.#pass(c, named);
    await next();
    const peer = this.#elsewhere.get(c.var.caller);
    if (!peer || c.env.outgoing.headersSent) return;
    // Assigned over another, a response would take that one's headers.
    c.header("Retry-After", undefined);
    const passed = await this.#pass(c, peer);
    c.res = undefined;
    c.res = passed;
  };

  operator(tenant: string, fleet: Fleet, local: Operator): Operator {
    const parts = { hop: this.#hop, fleet, peers: () => this.#peers() };
    return sharedOperator(tenant, {
      ...{ ...this.#member, ...parts, local: withoutBorrowed(local) },
      fetchLog: (run) => this.#reaper.sealLogs().then(() => this.#copies.borrow(run)),
      kill: (target, options) => this.#orders.give(target, options, parts),
    });
  }

  async #leave(): Promise<void> {
    this.#closing.abort();
    EventLog.copyFor = undefined;
    await this.#member.lease.release().catch((error) => report("cannot give up the lease, so it will run out", error));
    this.#hop.close();
  }
}
