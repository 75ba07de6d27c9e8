/** The gateway's own SSH connection to the real server. */
import type { Duplex, Readable } from "node:stream";
import ssh2, { type Client, type ClientChannel, type ServerHostKeyAlgorithm } from "ssh2";
import { CofferdamError } from "../../errors.ts";
import type { Refusal } from "../../policy/ports.ts";
import { printable } from "../../text.ts";
import type { SshKey } from "./key.ts";
import type { KnownHost } from "./known-hosts.ts";

/** By the type of key that each uses, best first. RSA with SHA-1 is left out. */
const HOST_KEY_ALGORITHMS: [type: string, ServerHostKeyAlgorithm][] = [
  ["ssh-ed25519", "ssh-ed25519"],
  ["ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"],
  ["ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"],
  ["ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"],
  ["ssh-rsa", "rsa-sha2-512"],
  ["ssh-rsa", "rsa-sha2-256"],
];

export interface Login {
  user: string;
  proof: SshKey["proof"];
  hostKeys: KnownHost[];
}

/** Nothing is signed with the key until the server has proved itself. */
export function logIn(sock: Duplex, { user, proof, hostKeys }: Login): Promise<Client> {
  return new Promise((resolve, reject) => {
    const fail = (problem: string, fix?: string) => reject(new CofferdamError("credential", problem, { fix }));
    const client = new ssh2.Client();
    const usable = HOST_KEY_ALGORITHMS.filter(([type]) => hostKeys.some((known) => known.type === type));
    client
      .on("ready", () => resolve(client))
      .on("close", () => fail("the server closed the connection"))
      .on("error", ({ level, message }) => {
        if (level === "client-authentication") fail(`the server does not accept the key for the user ${user}`);
        else fail(`SSH to the server failed: ${printable(message)}`);
      })
      .connect({
        sock,
        username: user,
        authHandler: [{ ...proof, username: user }],
        algorithms: { serverHostKey: usable.map(([, algorithm]) => algorithm) },
        hostVerifier(shown: Buffer) {
          if (hostKeys.some(({ key }) => key.equals(shown))) return true;
          fail("the server's host key is not the known one", "If it has really changed, correct known_hosts");
          return false;
        },
      });
  });
}

/** A command that runs, and its exit code once it has ended. */
export interface Remote {
  channel: ClientChannel;
  exited: Promise<number>;
  /** Reads the start of what the workload sends, and gives it back if the command may have it. */
  admit?(input: Readable, signal: AbortSignal): Promise<Buffer | Refusal>;
}

/** `protocol` is git's GIT_PROTOCOL. A server may turn that variable down, and git then speaks the older protocol. */
export async function execute(client: Client, command: string, protocol?: string): Promise<Remote> {
  const start = (options: object) =>
    new Promise<Remote>((resolve, reject) => {
      client.exec(command, options, (error, channel) => {
        if (error) return reject(new CofferdamError("credential", "the server refused to run the command"));
        const exited = new Promise<number>((done) => channel.on("close", (code?: number | null) => done(code ?? 255)));
        resolve({ channel, exited });
      });
    });
  if (!protocol) return start({});
  return start({ env: { GIT_PROTOCOL: protocol } }).catch((error) => {
    if (error instanceof CofferdamError) return start({});
    throw error;
  });
}
