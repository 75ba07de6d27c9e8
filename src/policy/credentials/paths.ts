import { absoluteMint, mintFiles } from "./minters.ts";
import type { Credential, CredentialsPolicy } from "./schema.ts";
import { absoluteSource, fileOf } from "./secret.ts";

function absoluteCredential(credential: Credential, resolvePath: (path: string) => string): Credential {
  const { from, mint, login, ssh, postgres } = credential;
  return {
    ...credential,
    from: absoluteSource(from, resolvePath),
    ...(mint && { mint: absoluteMint(mint, resolvePath) }),
    ...(postgres?.ca && { postgres: { ...postgres, ca: resolvePath(postgres.ca) } }),
    ...(login && {
      login: {
        ...login,
        ...(login.ca && { ca: resolvePath(login.ca) }),
        ...(login.clientSecret && { clientSecret: absoluteSource(login.clientSecret, resolvePath) }),
      },
    }),
    ...(ssh && {
      ssh: {
        ...ssh,
        ...(ssh.passphrase && { passphrase: absoluteSource(ssh.passphrase, resolvePath) }),
        ...(ssh.knownHosts && { knownHosts: ssh.knownHosts.map((path) => resolvePath(path)) }),
      },
    }),
  };
}

/** The policy with every host path in it passed through `resolvePath`, which expands `~` and makes it absolute. */
export function absoluteCredentials(
  policy: CredentialsPolicy,
  resolvePath: (path: string) => string,
): CredentialsPolicy {
  return Object.fromEntries(
    Object.entries(policy).map(([name, credential]) => [name, absoluteCredential(credential, resolvePath)]),
  );
}

/** The host files that hold this policy's secrets. */
export function credentialFiles(policy: CredentialsPolicy): string[] {
  return Object.values(policy)
    .flatMap(({ from, mint, login, ssh }) => [
      ...[from, ssh?.passphrase, login?.clientSecret].map(fileOf),
      ...(mint ? mintFiles(mint) : []),
    ])
    .filter((path) => path !== undefined);
}
