import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import ssh2, { type AgentAuthMethod, type PublicKeyAuthMethod } from "ssh2";
import { CofferdamError } from "../../errors.ts";
import type { Credential, SecretSource } from "../../policy/credentials/index.ts";
import type { Destination } from "../../policy/ports.ts";
import { shellWord } from "../../text.ts";
import { describeSource, readSecret, readSecretFile } from "../sources.ts";
import { hostKeysFor, type KnownHost, knownName, parseKnownHosts } from "./known-hosts.ts";

const LARGEST_KNOWN_HOSTS = 64 * 1024 * 1024;
const AGENT_TIMEOUT_MS = 10_000;

type Proof = Omit<AgentAuthMethod, "username"> | Omit<PublicKeyAuthMethod, "username">;

/** A user's key, and the servers that the user knows. */
export interface SshKey {
  proof: Proof;
  /** Throws where none is known: a first contact is for a person to approve. */
  hostKeys(destination: Destination): KnownHost[];
}

async function openAgent(): Promise<Proof> {
  const agent = process.env.SSH_AUTH_SOCK;
  const refuse = (problem: string) =>
    new CofferdamError("credential", problem, { fix: "Start ssh-agent and run ssh-add, or name a key with file:PATH" });
  if (!agent) throw refuse("$SSH_AUTH_SOCK is not set");
  const count = await new Promise<number | undefined>((resolve) => {
    setTimeout(() => resolve(undefined), AGENT_TIMEOUT_MS).unref();
    new ssh2.OpenSSHAgent(agent).getIdentities((_error, keys) => resolve(keys?.length));
  });
  if (!count) throw refuse(`the SSH agent ${count === 0 ? "holds no key that can be used" : "does not answer"}`);
  return { type: "agent", agent };
}

async function openKey(from: SecretSource, passphrase: SecretSource | undefined): Promise<Proof> {
  const [key] = [ssh2.utils.parseKey(await readSecret(from), passphrase && (await readSecret(passphrase)))].flat();
  const refuse = (problem: string, fix: string) =>
    new CofferdamError("credential", `${describeSource(from)} ${problem}`, { fix });
  if (key instanceof Error && /passphrase/i.test(key.message)) {
    const problem = passphrase ? "does not open with that passphrase" : "has a passphrase";
    throw refuse(problem, "Give its source under ssh.passphrase, or use from: ssh-agent");
  }
  if (!key || key instanceof Error)
    throw refuse("is no private key in OpenSSH's format", "Convert it: ssh-keygen -p -f FILE");
  if (!key.isPrivateKey()) throw refuse("is a public key", "Name the private one, which has no .pub");
  return { type: "publickey", key };
}

export async function openSshKey({ from, ssh = {}, hosts }: Credential): Promise<SshKey> {
  const usual = [join(homedir(), ".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"];
  const files = ssh.knownHosts ?? usual.filter((path) => existsSync(path));
  const texts = await Promise.all(files.map((path) => readSecretFile(path, { largest: LARGEST_KNOWN_HOSTS })));
  const entries = texts.flatMap(parseKnownHosts);
  const hostKeys = (destination: Destination) => {
    const keys = hostKeysFor(entries, destination);
    if (keys.length > 0) return keys;
    const { host, port } = destination;
    throw new CofferdamError("credential", `no host key of ${knownName(destination)} is known`, {
      fix: ssh.knownHosts
        ? "Add it to a file under ssh.knownHosts, after checking its fingerprint"
        : `Connect once outside the sandbox, and check its fingerprint: ssh -p ${port} ${shellWord(host)}`,
    });
  };
  for (const rule of hosts) if ("tcp" in rule && !rule.host.startsWith("*")) hostKeys(rule);
  return { hostKeys, proof: await (from === "ssh-agent" ? openAgent() : openKey(from, ssh.passphrase)) };
}
