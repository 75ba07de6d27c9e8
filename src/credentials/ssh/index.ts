/**
 * SSH ends at the gateway, which logs in to the real server itself. A forwarded agent would not do: it signs for any
 * server, and for any command.
 */
import ssh2 from "ssh2";
import type { Credential } from "../../policy/credentials/index.ts";
import type { GuestSetup, PushPort, Refusal } from "../../policy/ports.ts";
import { boundTo } from "../judge.ts";
import { unavailable } from "../supply.ts";
import type { Tunnel } from "../tunnels.ts";
import { judgeSsh, type SshRequest } from "./commands.ts";
import { openSshKey, type SshKey } from "./key.ts";
import { knownName } from "./known-hosts.ts";
import { serveSsh } from "./server.ts";
import { execute, logIn, type Remote } from "./upstream.ts";

/** The SSH keys of one run. */
export class SshKeys {
  readonly #keys: { name: string; credential: Credential; key: SshKey }[] = [];
  readonly #hostKey = ssh2.utils.generateKeyPairSync("ed25519");
  readonly #pushes: PushPort;

  constructor(pushes: PushPort) {
    this.#pushes = pushes;
  }

  async add(name: string, credential: Credential): Promise<void> {
    this.#keys.push({ name, credential, key: await openSshKey(credential) });
  }

  /** What makes the sandbox's ssh know the gateway as each bound host. */
  files(): GuestSetup["files"] {
    const rules = this.#keys.flatMap(({ credential }) => credential.hosts);
    const names = new Set(rules.flatMap((rule) => ("tcp" in rule ? knownName(rule) : [])));
    return { "/etc/ssh/ssh_known_hosts": `${[...names].join(",")} ${this.#hostKey.public}\n` };
  }

  serve(tunnel: Tunnel): Promise<void> {
    return serveSsh(tunnel.client, {
      hostKey: this.#hostKey.private,
      start: (request, protocol) => this.#start(tunnel, request, protocol),
      forwardingRefused: () => tunnel.decided(tunnel.name, "an SSH key forwards no port and no socket"),
    });
  }

  /** With the first key that may do what is asked, so that each repository can have a deploy key of its own. */
  async #start(tunnel: Tunnel, request: SshRequest, protocol?: string): Promise<Remote | Refusal> {
    const { destination, decided } = tunnel;
    const refusals: (Refusal & { name: string })[] = [];
    for (const { name, credential, key } of boundTo(this.#keys, destination)) {
      const verdict = judgeSsh(name, credential, request);
      if ("refused" in verdict) {
        refusals.push({ name, ...verdict });
        continue;
      }
      try {
        const login = { user: request.user, proof: key.proof, hostKeys: key.hostKeys(destination) };
        const client = await logIn(await tunnel.dial(), login);
        decided(name, undefined, verdict.details);
        const remote = await execute(client, verdict.command, protocol);
        const { service, repository: path = "" } = verdict.details;
        if (service !== "receive-pack") return remote;
        return { ...remote, admit: (input, signal) => this.#pushes(input, { ...destination, path, signal }) };
      } catch (error) {
        refusals.splice(0, Infinity, unavailable(name, error));
        break;
      }
    }
    for (const { name, refused } of refusals) decided(name, refused);
    return { refused: refusals.map(({ refused }) => refused).join("; "), fix: refusals[0]?.fix };
  }
}
