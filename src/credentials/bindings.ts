import { CofferdamError } from "../errors.ts";
import { type Credential, type CredentialsPolicy, postgresOf } from "../policy/credentials/index.ts";
import type { CredentialPort, Destination, GuestSetup, HttpRequest, Outbound } from "../policy/ports.ts";
import { type Binding, boundTo, type Denial, type Grant, judge, readHeaders } from "./judge.ts";
import { Secrets } from "./scrubber.ts";
import type { SshKeys } from "./ssh/index.ts";
import { openStored } from "./stored.ts";
import { type RunContext, type Supply, type SupplyContext, unavailable } from "./supply.ts";
import { answerTokenRequest } from "./token-endpoint.ts";
import { refuseUnread, Tunnels } from "./tunnels.ts";

async function openSupply(credential: Credential, context: SupplyContext): Promise<Supply> {
  const { from, mint, login } = credential;
  if (mint) return (await import("./leases.ts")).openLeases(from, mint, context);
  if (login) return (await import("./login/index.ts")).openLogin(from, login, context);
  if (from === "identity") return (await import("./identity/token.ts")).openIdentity(credential.audience, context);
  return openStored(credential, context);
}

/** The credentials of one run. */
export class Bindings {
  readonly setup: GuestSetup = { env: {}, files: {} };
  readonly #context: RunContext;
  readonly #all: Binding[] = [];
  /** Those that go with HTTP requests. */
  readonly #bindings: Binding[] = [];
  readonly #served: { name: string; credential: Credential; serve: NonNullable<Supply["serve"]> }[] = [];
  readonly #tunnels: Tunnels;
  #ssh: SshKeys | undefined;

  constructor(context: RunContext) {
    this.#context = context;
    this.#tunnels = new Tunnels(context);
  }

  /** After a failure, `close` revokes what was minted before it. */
  async open(policy: CredentialsPolicy): Promise<void> {
    for (const [name, credential] of Object.entries(policy)) {
      try {
        await this.#add(name, credential);
      } catch (error) {
        if (!(error instanceof CofferdamError)) throw error;
        throw new CofferdamError("credential", `the credential ${name}: ${error.message}`, { cause: error });
      }
    }
    Object.assign(this.setup.files, this.#ssh?.files());
  }

  async #add(name: string, credential: Credential): Promise<void> {
    if (credential.ssh) {
      const { SshKeys } = await import("./ssh/index.ts");
      const ssh = this.#ssh ?? new SshKeys(this.#context.pushes);
      this.#ssh = ssh;
      this.#served.push({ name, credential, serve: (tunnel) => ssh.serve(tunnel) });
      return ssh.add(name, credential);
    }
    const secrets = new Secrets();
    const context = { ...this.#context, name, secrets };
    const binding = { name, credential, supply: await openSupply(credential, context), secrets };
    this.#all.push(binding);
    const postgres = postgresOf(credential);
    if (postgres) {
      const { forPostgres } = await import("./postgres/index.ts");
      binding.supply = await forPostgres(binding.supply, credential, postgres, context, (destination) =>
        boundTo(this.#all, destination).flatMap(({ supply }) => supply.database ?? []),
      );
    }
    const { supply } = binding;
    if (supply.serve) this.#served.push({ name, credential, serve: supply.serve });
    else this.#bindings.push(binding);
    const added = { env: { [name]: supply.placeholder, ...supply.setup?.env }, files: supply.setup?.files ?? {} };
    for (const part of ["env", "files"] as const) {
      const taken = Object.keys(added[part]).find((key) => Object.hasOwn(this.setup[part], key));
      if (taken) throw new CofferdamError("credential", `another credential sets ${taken} too`, { fix: "Keep one" });
      Object.assign(this.setup[part], added[part]);
    }
  }

  boundTo(destination: Destination): Binding[] {
    return boundTo(this.#bindings, destination);
  }

  terminator(destination: Destination): ReturnType<CredentialPort["terminator"]> {
    const [bound] = boundTo(this.#served, destination);
    if (bound) {
      const watches = postgresOf(bound.credential) !== undefined;
      return Object.assign(this.#tunnels.terminator(bound.name, destination, bound.serve), { watches });
    }
    const [inspected] = boundTo(this.#bindings, destination);
    return inspected && this.#tunnels.terminator(inspected.name, destination, refuseUnread);
  }

  secretsByName(): [name: string, Secrets][] {
    return this.#all.map(({ name, secrets }) => [name, secrets]);
  }

  async attach(request: HttpRequest, parent?: number): ReturnType<CredentialPort["attach"]> {
    const { record, ended } = this.#context;
    const { host, port, method, path } = request;
    const note = (target: string, decision: "allow" | "deny", reason: string) =>
      record({ type: "credential", parent, decision, target, reason, host: `${host}:${port}`, method, path });
    const refuse = ({ name, ...refusal }: Denial) => {
      note(name, "deny", refusal.refused);
      return refusal;
    };
    const [login, ...logins] = this.#bindings.filter(({ supply }) => supply.tokenEndpoint?.serves(request));
    if (login) return answerTokenRequest([login, ...logins], note);
    const [first, ...more] = boundTo(this.#bindings, request);
    if (!first) {
      for (const { name } of new Set(readHeaders(request, this.#bindings).flatMap(({ bindings }) => bindings))) {
        refuse({ name, refused: `${name} is not bound to this host, so its placeholder went as it is` });
      }
      return { headers: request.headers };
    }
    const grant = judge(request, [first, ...more], this.#bindings);
    if ("refused" in grant) return refuse(grant);
    const used = [
      ...new Set([...grant.uses.flatMap(({ bindings }) => bindings), ...(grant.signer ? [grant.signer] : [])]),
    ];
    const outbound = await fulfil(request, grant, used);
    if ("refused" in outbound) return refuse(outbound);
    // Fetching a secret takes time, in which the run may have been cut off.
    const end = used.length > 0 && ended();
    if (end) return refuse({ name: first.name, refused: end });
    for (const { name } of used) note(name, "allow", "attached");
    return outbound;
  }

  /** Tries every credential before it reports the ones that could not be revoked. */
  async close(): Promise<void> {
    this.#tunnels.close();
    const outcomes = await Promise.allSettled(this.#all.map(({ supply }) => supply.close?.()));
    const failure = outcomes.find((outcome) => outcome.status === "rejected");
    if (failure) throw failure.reason;
  }
}

async function fulfil(request: HttpRequest, grant: Grant, used: Binding[]): Promise<Outbound | Denial> {
  const { headers, uses, signer } = grant;
  const values = new Map<string, string>();
  let name = "";
  try {
    for (const binding of used.filter((other) => other !== signer)) {
      name = binding.name;
      values.set(binding.supply.placeholder, Buffer.from(await binding.supply.value(request)).toString("latin1"));
    }
    for (const { header, index, presented } of uses) {
      const filled = presented.fill((placeholder) => values.get(placeholder) ?? placeholder);
      const sent = headers[header];
      headers[header] = Array.isArray(sent) ? sent.with(index, filled) : filled;
    }
    if (!signer?.supply.sign) return { headers };
    name = signer.name;
    const signed = await signer.supply.sign({ ...request, headers });
    return "refused" in signed ? { name, ...signed } : signed;
  } catch (error) {
    if (!(error instanceof CofferdamError)) throw error;
    return unavailable(name, error);
  }
}
