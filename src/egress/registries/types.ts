import type { Answer, Destination, GuestSetup, HttpRequest, Refusal } from "../../policy/ports.ts";
import type { RegistryName } from "../../policy/registries.ts";

/** A package ecosystem's read-only preset, resolved against the user's own settings. */
export interface Registry {
  name: RegistryName;
  endpoints: RegistryEndpoint[];
  /** Points the package manager inside at the endpoints. It holds no token. */
  setup: GuestSetup;
  /** Settings files that hold tokens, which the sandbox must hide. */
  hostPaths: string[];
}

/** A host and port as the workload names it. Several endpoints can share one: the first to allow a request has it. */
export interface RegistryEndpoint extends Destination {
  /** Whether it speaks TLS, inside and upstream alike. */
  secure: boolean;
  /**
   * What to dial and to verify the certificate against: a name or a bare address. It differs from the endpoint's own
   * host where that is made up. It is the operator's word, as `pin` is, so it may be private or loopback.
   */
  upstream: Destination;
  /** PEM certificates that the user's settings add to the host's trust store for this endpoint. */
  ca: string[];
  /** Every form of the token that `judge` attaches, to be scrubbed from responses. */
  secrets: string[];
  /** Pure. */
  judge(request: HttpRequest): Verdict;
}

/** What a request is about, for its event. An index names no package, and a list of versions no version. */
export interface Subject {
  package?: string;
  version?: string;
}

export interface Download {
  /** The whole set to send upstream, with `host` and any token. */
  headers: Record<string, string | string[]>;
}

export type Verdict = Subject & (Download | Refusal | Answer);
