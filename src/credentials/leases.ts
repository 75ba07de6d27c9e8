import { rmSync } from "node:fs";
import { CofferdamError, messageOf } from "../errors.ts";
import type { SecretSource } from "../policy/credentials/index.ts";
import type { Mint } from "../policy/credentials/minters.ts";
import { deadBy, type MintOrder, minterFor, newRecordPath, storeLease } from "./lease-records.ts";
import type { Lease, Minter } from "./minters/index.ts";
import { makePlaceholder } from "./placeholder.ts";
import type { Supply, SupplyContext } from "./supply.ts";

const SOONEST_MS = 500;
const CLOCK_SKEW_MS = 60_000;
const LATEST_MS = 24 * 3_600_000;

/** Keeps one credential supplied with a live lease, and revokes every lease that it has had. */
class Leases {
  readonly #minter: Promise<Minter>;
  readonly #order: MintOrder;
  readonly #context: SupplyContext;
  /** Each with the path of its record. A replaced lease may still serve a long request, so it stays until it expires. */
  readonly #held = new Map<Lease, string>();
  #current: Lease | undefined;
  #refreshing: Promise<Lease> | undefined;
  #pruning = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(order: MintOrder, context: SupplyContext) {
    this.#minter = minterFor(order);
    this.#order = order;
    this.#context = context;
  }

  /** Timers do not run while a machine sleeps, so a request checks the time too. */
  async live(): Promise<Lease> {
    if (this.#closed) throw new CofferdamError("credential", "the run has ended");
    return this.#current && this.#current.expiresAt > Date.now() ? this.#current : this.#refresh();
  }

  #refresh(): Promise<Lease> {
    this.#refreshing ??= this.#extendOrMint().finally(() => {
      this.#refreshing = undefined;
      this.#schedule();
    });
    return this.#refreshing;
  }

  /** At two thirds of what is left, which after a failure leaves time for further tries. */
  #schedule(): void {
    clearTimeout(this.#timer);
    const left = (this.#current?.expiresAt ?? 0) - Date.now();
    if (this.#closed || left <= 0 || left === Infinity) return;
    const delay = Math.min(Math.max((left * 2) / 3, SOONEST_MS), LATEST_MS);
    // The failure is in the log, and once the lease has expired each request gets it as a refusal.
    this.#timer = setTimeout(() => this.#refresh().catch(() => {}), delay).unref();
  }

  async #extendOrMint(): Promise<Lease> {
    try {
      const renewed = await this.#current?.renew?.().catch(() => false);
      const lease = renewed && this.#current ? this.#current : await (await this.#minter).mint();
      const path = this.#held.get(lease) ?? newRecordPath(this.#context.runDirectory);
      this.#held.set(lease, path);
      storeLease(path, this.#order, lease);
      for (const secret of lease.secrets) this.#context.secrets.add(secret);
      const expires = lease.expiresAt === Infinity ? undefined : new Date(lease.expiresAt).toISOString();
      this.#note(renewed ? "renew" : "mint", { expires, revocable: lease.revoke !== undefined });
      this.#current = lease;
      this.#pruning = this.#pruning.then(() => this.#prune()).catch(() => {});
      return lease;
    } catch (error) {
      if (this.#current) this.#note("refresh-failed", { reason: messageOf(error) });
      throw error;
    }
  }

  #note(action: string, details: object): void {
    this.#context.record({
      type: "credential",
      action,
      target: this.#order.name,
      minter: this.#order.mint.type,
      ...details,
    });
  }

  /** Why the lease is still alive, if it is. Its record then stays. */
  async #revoke(lease: Lease, path: string): Promise<string | undefined> {
    try {
      await lease.revoke?.();
    } catch (error) {
      if (deadBy(lease) > Date.now()) return messageOf(error);
    }
    rmSync(path, { force: true });
    return undefined;
  }

  /** Each secret that is kept costs a search of every response, and a long run has many. */
  async #prune(): Promise<void> {
    for (const [lease, path] of [...this.#held]) {
      if (this.#closed || lease === this.#current || lease.expiresAt + CLOCK_SKEW_MS > Date.now()) continue;
      if (await this.#revoke(lease, path)) continue;
      this.#held.delete(lease);
      const kept = [...this.#held.keys()].flatMap(({ secrets }) => secrets);
      for (const secret of lease.secrets) if (!kept.includes(secret)) this.#context.secrets.forget(secret);
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    await this.#refreshing?.catch(() => {});
    await this.#pruning;
    const revocable = [...this.#held].filter(([lease]) => lease.revoke);
    const failures = await Promise.all(revocable.map(([lease, path]) => this.#revoke(lease, path)));
    const reason = failures.find((failure) => failure !== undefined);
    if (revocable.length > 0) this.#note(reason ? "revoke-failed" : "revoke", { reason });
    if (reason) {
      throw new CofferdamError("credential", `the token of ${this.#order.name} is not revoked yet: ${reason}`, {
        fix: "The next command tries again",
      });
    }
  }
}

/** A token of the run's own, minted with the long-lived key in `from`. That key is never attached. */
export async function openLeases(from: SecretSource, mint: Mint, context: SupplyContext): Promise<Supply> {
  const order = { name: context.name, identity: context.identity, from, mint };
  const leases = new Leases(order, context);
  const first = await leases.live().catch(async (error) => {
    await leases.close().catch(() => {});
    throw error;
  });
  const placeholder = makePlaceholder(first.sign ? "" : first.secret);
  const supply: Supply = {
    placeholder,
    setup: { env: first.env?.(placeholder) },
    value: async () => (await leases.live()).secret,
    login: () => leases.live(),
    close: () => leases.close(),
  };
  if (!first.sign) return supply;
  const unsigned = "it signs requests, and this one is not signed";
  return {
    ...supply,
    value: () => Promise.reject(new CofferdamError("credential", unsigned)),
    sign: async (request) => (await leases.live()).sign?.(request, placeholder) ?? { refused: unsigned },
  };
}
