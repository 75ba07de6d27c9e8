import { CofferdamError, messageOf } from "../../errors.ts";
import type { SupplyContext } from "../supply.ts";
import type { LoginFile } from "./file.ts";
import type { Tokens } from "./formats.ts";
import { whileHolding } from "./lock.ts";
import { type Client, refreshTokens } from "./refresh.ts";

const EARLY_MS = 60_000;
/** How often a workload can make the gateway ask the provider. */
const FORCED_PAUSE_MS = 30_000;
const RETRY_PAUSE_MS = 2_000;

/** Keeps a login fresh. The file is the one copy, read for each use, so a logout outside counts at once. */
export class Keeper {
  readonly #file: LoginFile;
  readonly #client: Client;
  readonly #context: SupplyContext;
  #refreshing: Promise<Tokens> | undefined;
  #earlyMs = EARLY_MS;
  #forcedAt = -Infinity;
  #failure: { error: unknown; at: number } | undefined;
  #closed = false;

  constructor(file: LoginFile, client: Client, context: SupplyContext) {
    this.#file = file;
    this.#client = client;
    this.#context = context;
  }

  async stored(): Promise<Tokens> {
    return this.#guard((await this.#file.read()).tokens);
  }

  #guard(tokens: Tokens): Tokens {
    for (const secret of [tokens.access, tokens.refresh, tokens.id]) this.#context.secrets.add(secret ?? "");
    return tokens;
  }

  /** `rejected` is an access token that a server has turned down before its time. */
  async fresh(rejected?: string): Promise<Tokens> {
    const tokens = await this.stored();
    const forced = tokens.access === rejected && Date.now() - this.#forcedAt > FORCED_PAUSE_MS;
    if (!forced && tokens.expiresAt - this.#earlyMs > Date.now()) return tokens;
    if (forced) this.#forcedAt = Date.now();
    this.#refreshing ??= this.#refresh(tokens).finally(() => {
      this.#refreshing = undefined;
    });
    return this.#refreshing.catch((error) => {
      if (forced || tokens.expiresAt <= Date.now()) throw error;
      return tokens;
    });
  }

  async #refresh(old: Tokens): Promise<Tokens> {
    const { refresh } = old;
    const { format } = this.#client;
    if (!refresh)
      throw new CofferdamError("credential", "the login has expired", { fix: `Log in again: ${format.logIn}` });
    const failure = this.#failure;
    if (failure && Date.now() - failure.at < RETRY_PAUSE_MS) throw failure.error;
    return whileHolding(refresh, async () => {
      const current = await this.stored();
      if (current.access !== old.access || current.refresh !== refresh) return current;
      if (this.#closed) throw new CofferdamError("credential", "the run has ended");
      this.#file.checkWritable();
      let tokens: Tokens;
      try {
        tokens = this.#guard(await refreshTokens({ ...old, refresh }, this.#client));
      } catch (error) {
        this.#failure = { error, at: Date.now() };
        this.#note("refresh-failed", { reason: messageOf(error) });
        throw error;
      }
      await this.#file.save(tokens);
      this.#earlyMs = Math.min(EARLY_MS, (tokens.expiresAt - Date.now()) / 3);
      this.#note("refresh", { expires: new Date(tokens.expiresAt).toISOString() });
      return tokens;
    });
  }

  #note(action: string, details: object): void {
    this.#context.record({ type: "credential", action, target: this.#context.name, ...details });
  }

  /** Waits for a refresh that is under way, whose tokens may be the only good ones. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#refreshing?.catch(() => {});
  }
}
