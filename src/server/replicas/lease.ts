/** A replica's place among the others. It gives that up by its own clock before they can take it by the database's. */
import { randomBytes } from "node:crypto";
import { sql } from "kysely";
import { formatDuration } from "../../policy/units.ts";
import { ServerError } from "../errors.ts";
import { NOW } from "../store/postgres.ts";
import type { Database, ReplicaRow } from "../store/tables.ts";

/** Of the lease, counted from when its renewal was sent. */
const TRUSTED = 0.8;
const RENEW_EVERY_MS = 1000;

export class Lease {
  /** It is never used again. */
  readonly id = randomBytes(8).toString("hex");
  /** Aborts, with the cause, when this replica must stop. */
  readonly lost: AbortSignal;
  /** By `performance.now()`. */
  deadline = Infinity;
  readonly #losing = new AbortController();
  readonly #database: Database;
  readonly #length: number;
  #renewal: NodeJS.Timeout | undefined;
  #expiry: NodeJS.Timeout | undefined;

  /** `database` is a connection of its own, so that no load keeps a renewal waiting. */
  constructor(database: Database, length: number) {
    this.lost = this.#losing.signal;
    this.#database = database;
    this.#length = length;
  }

  #expires() {
    return sql<number>`${NOW} + ${this.#length}`;
  }

  /** Call with the state directory's lock held, which shows that whoever had this home before is dead. */
  async take(place: Pick<ReplicaRow, "home" | "address" | "port">): Promise<void> {
    const row = { ...place, id: this.id, expires: this.#expires() };
    const sent = performance.now();
    await this.#database
      .insertInto("replicas")
      .values(row)
      .onConflict((conflict) => conflict.column("home").doUpdateSet(row))
      .execute();
    this.#extend(sent);
    this.#renewLater();
  }

  #extend(sent: number): void {
    this.deadline = sent + this.#length * TRUSTED;
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#runOut(), this.deadline - performance.now());
  }

  #renewLater(): void {
    this.#renewal = setTimeout(() => this.#renew(), Math.min(RENEW_EVERY_MS, this.#length / 10));
  }

  async #renew(): Promise<void> {
    const sent = performance.now();
    if (!this.isHeld()) return;
    const own = this.#database.updateTable("replicas").set({ expires: this.#expires() }).where("id", "=", this.id);
    // A failure is tried again for as long as there is time.
    const result = await own.executeTakeFirst().catch(() => undefined);
    if (!this.#renewal || !this.isHeld()) return;
    if (result?.numUpdatedRows === 0n) return this.#lose("the other replicas have taken it for dead");
    if (result) this.#extend(sent);
    this.#renewLater();
  }

  #runOut(): void {
    this.#lose(`it has not reached the database for ${formatDuration(Math.round(this.#length * TRUSTED))}`);
  }

  #lose(why: string): void {
    this.#losing.abort(new ServerError(503, `this replica has lost its lease: ${why}`));
  }

  /** It looks at the clock, since a process that was stopped may act before its timers do. */
  isHeld(): boolean {
    if (performance.now() >= this.deadline) this.#runOut();
    return !this.lost.aborted;
  }

  require(): void {
    if (!this.isHeld()) throw this.lost.reason;
  }

  async release(): Promise<void> {
    for (const timer of [this.#renewal, this.#expiry]) clearTimeout(timer);
    this.#renewal = undefined;
    await this.#database.deleteFrom("replicas").where("id", "=", this.id).execute();
  }
}
