import { isAbsolute, resolve } from "node:path";
import { absoluteCredentials, type CredentialsPolicy } from "./credentials/index.ts";

interface Naming {
  egress?: { upstreamCa: string[] };
  credentials?: CredentialsPolicy;
}

/**
 * The files that a policy makes the host read, run or believe: CAs, known hosts, secrets, and a credential's command
 * with the paths among its arguments. Whoever can change one of them can change what the policy does.
 */
export function hostFilesOf({ egress, credentials = {} }: Naming): string[] {
  const files = [...(egress?.upstreamCa ?? [])];
  absoluteCredentials(credentials, (file) => {
    files.push(file);
    return file;
  });
  const words = Object.values(credentials)
    .flatMap(({ from, ssh, login }) => [from, ssh?.passphrase, login?.clientSecret])
    .flatMap((source) => (typeof source === "object" ? source.command : []));
  return [...new Set([...files, ...words.filter(isAbsolute).map((word) => resolve(word))])];
}
