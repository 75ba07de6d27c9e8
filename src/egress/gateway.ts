import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { CofferdamError, errnoOf } from "../errors.ts";
import type { Recorder } from "../evidence/events.ts";
import { pemCertificates } from "../host-trust.ts";
import { type EgressPolicy, parseRule } from "../policy/egress/index.ts";
import type { AuthorizationPort, CredentialPort, GuestSetup, WatchPort } from "../policy/ports.ts";
import { Access } from "./access.ts";
import { Budget } from "./budget.ts";
import { CAPS, type Caps } from "./caps.ts";
import { type Context, ignore, Sockets } from "./context.ts";
import { RESOLVER_ADDRESS, Resolver } from "./dns.ts";
import { NameTable } from "./names.ts";
import type { Switchboard } from "./switchboard.ts";
import { Authority } from "./tls/authority.ts";
import { guestTrust } from "./tls/guest-trust.ts";

export interface GatewayOptions {
  policy: EgressPolicy;
  runId: string;
  record: Recorder;
  credentials: CredentialPort;
  authorization: AuthorizationPort;
  watch?: WatchPort;
  caps?: Partial<Caps>;
}

/** One run's only way out. It is handed every connection and DNS query that the workload makes. */
export class Gateway {
  /** Settings files that hold registry tokens. The sandbox must not see them. */
  readonly hostPaths: string[];
  /** The made-up addresses, which a restored sandbox remembers. */
  readonly names: NameTable;
  /** Where the user's settings put each registry. */
  readonly registries: Access["registries"];
  readonly #context: Context;
  readonly #resolver: Resolver;
  readonly #clients = new Sockets();
  #setup: GuestSetup | undefined;
  #switchboard: Promise<Switchboard> | undefined;
  #board: Switchboard | undefined;
  #closed = false;

  private constructor(
    { policy, runId, record, credentials, authorization, watch, caps }: GatewayOptions,
    access: Access,
  ) {
    this.#context = {
      policy,
      runId,
      record,
      credentials,
      authorization,
      watch,
      access,
      caps: { ...CAPS, ...caps },
      budget: new Budget(policy.budget, record),
      authority: new Authority(runId),
      upstreamCa: policy.upstreamCa.flatMap(readCertificateFile),
    };
    this.names = new NameTable(this.#context.caps.names);
    this.#resolver = new Resolver(this.names, access, record, watch);
    this.registries = access.registries;
    this.hostPaths = access.registries.flatMap((registry) => registry.hostPaths);
    for (const { host, port, secrets } of access.registries.flatMap((registry) => registry.endpoints)) {
      for (const secret of secrets) credentials.protect({ host, port }, secret);
    }
  }

  static async create(options: GatewayOptions): Promise<Gateway> {
    return new Gateway(options, await Access.create(options.policy));
  }

  /** The trust stores and settings that clients inside need. The first look makes the CA. */
  get setup(): GuestSetup {
    if (this.#setup) return this.#setup;
    const { authority, upstreamCa, policy } = this.#context;
    const setups = [
      guestTrust(authority.certificate, policy.allow.length + policy.ask.length > 0 ? upstreamCa : undefined),
      ...this.registries.map((registry) => registry.setup),
    ];
    this.#setup = {
      env: Object.assign({}, ...setups.map(({ env }) => env)),
      files: Object.assign({}, ...setups.map(({ files }) => files)),
    };
    return this.#setup;
  }

  /** Takes over a paused socket that the workload meant for this address. `cause` is its program's event. It never throws. */
  accept(socket: Socket, intended: { address: string; port: number }, cause?: number): void {
    this.#clients.add(socket);
    if (!socket.destroyed) this.#route(socket, intended, cause).catch(() => socket.destroy());
  }

  /** Answers a DNS datagram. */
  resolve(query: Buffer, cause?: number): Buffer | undefined {
    return this.#closed ? undefined : this.#resolver.resolve(query, cause);
  }

  /** Adds a rule, in the form that `--allow` takes. Open connections follow it from their next request. */
  async allow(rule: string): Promise<void> {
    this.#context.access.add(parseRule(rule));
  }

  /** Resets every upstream connection before it returns. */
  reset(): void {
    this.#board?.dialer.reset();
  }

  /** For a protocol whose TLS the broker ends. */
  certificate(host: string): { cert: string; key: string } {
    return this.#context.authority.issue(host);
  }

  /** Cuts every connection. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([this.#clients.close(), this.#switchboard?.then((board) => board.close(), ignore)]);
  }

  async #route(socket: Socket, { address, port }: { address: string; port: number }, cause?: number): Promise<void> {
    const { caps, record } = this.#context;
    const name = this.names.at(address);
    const target = `${name?.host ?? (address.includes(":") ? `[${address}]` : address)}:${port}`;
    // Another program's look-up did not lead to this connection.
    const parent = cause === undefined || cause === name?.cause ? name?.event : cause;
    const refuse = (reason: string) => {
      record({ type: "egress", parent, decision: "deny", target, reason });
      socket.resetAndDestroy();
    };
    if (this.#clients.size > caps.connections) return refuse(`the run has ${caps.connections} connections open`);
    socket.allowHalfOpen = true;
    socket.setNoDelay(true);
    if (address === RESOLVER_ADDRESS && port === 53) {
      return this.#resolver.serve(socket.setTimeout(caps.unusedTime, () => socket.destroy()));
    }
    if (!name) return refuse("a bare address is never allowed; give it a name under egress.pin, and allow that name");

    // TLS, HTTP and the host's trust store load with the first connection, which many runs never make.
    this.#switchboard ??= import("./switchboard.ts").then(({ Switchboard }) => new Switchboard(this.#context));
    const connection = { destination: { host: name.host, port }, target, parent };
    this.#board ??= await this.#switchboard;
    await this.#board.serve(socket, { ...connection, secure: false, logged: false });
  }
}

function readCertificateFile(path: string): string[] {
  const refuse = (problem: string, fix: string) =>
    new CofferdamError("egress", `egress.upstreamCa: ${path} ${problem}`, { fix });
  let text: string;
  try {
    text = readFileSync(path, "latin1");
  } catch (error) {
    throw refuse(`cannot be read (${errnoOf(error)})`, "Name a file of PEM certificates");
  }
  const certificates = pemCertificates(text);
  const convert = "Save it as PEM in ASCII; from DER: openssl x509 -inform der -in FILE -out ca.pem";
  if (certificates.length === 0) throw refuse("holds no PEM certificate", convert);
  try {
    const { X509Certificate } = process.getBuiltinModule("node:crypto");
    return certificates.map((pem) => new X509Certificate(pem.replace(/\r\n?/g, "\n")).toString().trim());
  } catch {
    throw refuse("holds a damaged certificate", "Export it again");
  }
}
