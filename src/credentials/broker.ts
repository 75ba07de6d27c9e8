import { CofferdamError, messageOf } from "../errors.ts";
import type { Recorder } from "../evidence/events.ts";
import { type CredentialsPolicy, credentialFiles } from "../policy/credentials/index.ts";
import type { DatabasePort } from "../policy/credentials/postgres.ts";
import type {
  Answer,
  CredentialPort,
  Destination,
  GuestSetup,
  HttpRequest,
  Outbound,
  PushPort,
  Refusal,
  Scrubber,
} from "../policy/ports.ts";
import type { Bindings } from "./bindings.ts";
import { allowedForeign, allowsCookie } from "./carriers.ts";
import { type Subject, undoCommand, watchRevocation } from "./revocations.ts";
import { createScrubber, mask, Secrets } from "./scrubber.ts";
import type { RunIdentity } from "./supply.ts";

const REVOCATION_POLL_MS = 200;

export interface BrokerOptions {
  policy: CredentialsPolicy;
  identity: RunIdentity;
  /** Where the records that revoke minted tokens after a crash are kept. */
  runDirectory: string;
  record: Recorder;
  /** Called once, when the run's agent is revoked. Nothing is attached from then on. */
  onRevoked(): void;
  /** Without it, a credential for a database is refused. */
  databases?: DatabasePort;
  pushes: PushPort;
}

/** Holds a run's real credentials outside the sandbox, and attaches them to the requests that they are bound to. */
export class Broker implements CredentialPort {
  /** Placeholders, and the files that stand in for the user's own. */
  setup: GuestSetup = { env: {}, files: {} };
  /** The files that secrets come from. The sandbox must not see them. */
  readonly hostPaths: string[];
  readonly #options: BrokerOptions;
  readonly #findRevocation: () => Subject | undefined;
  readonly #protected = new Map<string, Secrets>();
  readonly #ownSecrets = new Secrets();
  readonly #guarded: [string, Secrets][] = [];
  #bindings: Bindings | undefined;
  #poll: NodeJS.Timeout | undefined;
  #end: string | undefined;
  #closing: Promise<void> | undefined;

  private constructor(options: BrokerOptions) {
    this.#options = options;
    this.#findRevocation = watchRevocation(options.identity);
    this.hostPaths = credentialFiles(options.policy);
  }

  /** Reads and mints every credential. It rejects, leaving nothing behind, if one fails or the agent is revoked. */
  static async create(options: BrokerOptions): Promise<Broker> {
    const broker = new Broker(options);
    broker.#refuseRevoked();
    if (Object.keys(options.policy).length > 0) await broker.#open();
    broker.#poll = setInterval(() => broker.#ended(), REVOCATION_POLL_MS).unref();
    return broker;
  }

  #refuseRevoked(): void {
    const revocation = this.#findRevocation();
    if (!revocation) return;
    throw new CofferdamError("credential", `the agent ${revocation.agent} is revoked`, {
      fix: `To let it run again: ${undoCommand(revocation)}`,
    });
  }

  async #open(): Promise<void> {
    const { Bindings } = await import("./bindings.ts");
    this.#bindings = new Bindings({ ...this.#options, ended: () => this.#ended() });
    try {
      await this.#bindings.open(this.#options.policy);
      this.#refuseRevoked();
    } catch (error) {
      // What cannot be revoked now keeps its record, and is reclaimed later.
      await this.close().catch(() => {});
      throw error;
    }
    this.setup = this.#bindings.setup;
  }

  hasEnded(): boolean {
    return this.#ended() !== undefined;
  }

  /** Why nothing may be attached any more. It looks for a revocation each time, so that no request outruns one. */
  #ended(): string | undefined {
    if (this.#end) return this.#end;
    const { identity, record, onRevoked } = this.#options;
    try {
      if (!this.#findRevocation()) return undefined;
      this.#end = `the agent ${identity.agent} is revoked`;
    } catch (error) {
      this.#end = messageOf(error);
    }
    try {
      record({ type: "credential", action: "revoked", decision: "deny", target: identity.agent, reason: this.#end });
    } catch {
      // A log that cannot be written is no reason to let a revoked run go on.
    }
    // The owner's own call to `close` gets the outcome.
    this.close().catch(() => {});
    onRevoked();
    return this.#end;
  }

  async attach(request: HttpRequest, parent?: number): Promise<Outbound | Refusal | Answer> {
    const reason = this.#ended();
    if (!reason) return this.#bindings?.attach(request, parent) ?? { headers: request.headers };
    const { identity, record } = this.#options;
    const host = `${request.host}:${request.port}`;
    record({ type: "credential", parent, decision: "deny", target: identity.agent, host, reason });
    return { refused: reason };
  }

  scrubber(destination: Destination, own?: string): Scrubber | undefined {
    const bound = this.#bindings?.boundTo(destination) ?? [];
    const covered = bound.map(({ secrets }) => secrets);
    const held = this.#protected.get(`${destination.host}:${destination.port}`);
    if (held) covered.push(held);
    if (own) {
      this.#ownSecrets.add(own);
      covered.push(this.#ownSecrets);
    }
    if (covered.length === 0) return undefined;
    const scrubber = createScrubber(covered);
    if (bound.length > 0) scrubber.allowsCookie = (name) => allowsCookie(allowedForeign(bound), name);
    return scrubber;
  }

  protect({ host, port }: Destination, secret: string): void {
    const secrets = this.#protected.get(`${host}:${port}`) ?? new Secrets();
    secrets.add(secret);
    this.#protected.set(`${host}:${port}`, secrets);
  }

  /**
   * The name of a credential whose real value is in `text`. What the host itself passes in, such as a variable or an
   * argument, is checked with this before it enters the sandbox or the log.
   */
  findIn(text: string): string | undefined {
    return this.#named().find(([, secrets]) => secrets.occurIn(text))?.[0];
  }

  /** The text with each real value blanked, in any of its spellings. */
  mask(text: string): string {
    return mask(
      text,
      this.#named().map(([, secrets]) => secrets),
    );
  }

  /** Has `findIn`, `mask` and `hostPaths` cover a secret that is no credential of the workload's, such as a webhook's. */
  guard(name: string, secret: string, file?: string): void {
    this.#guarded.push([name, new Secrets(secret)]);
    if (file) this.hostPaths.push(file);
  }

  #named(): [string, Secrets][] {
    return [...(this.#bindings?.secretsByName() ?? []), ...this.#guarded];
  }

  terminator(destination: Destination): ReturnType<CredentialPort["terminator"]> {
    return this.#bindings?.terminator(destination);
  }

  /** Stops attaching at once, and revokes what was minted. It rejects if a provider could not be reached for that. */
  close(): Promise<void> {
    this.#end ??= "the run has ended";
    clearInterval(this.#poll);
    this.#closing ??= this.#bindings?.close() ?? Promise.resolve();
    return this.#closing;
  }
}
