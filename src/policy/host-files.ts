import { isAbsolute, resolve } from "node:path";
import { mapApprovalsPaths } from "./approvals.ts";
import { mapAuthorizationPaths } from "./authorization/index.ts";
import { absoluteCredentials } from "./credentials/index.ts";
import { logSecrets, mapLogPaths } from "./log.ts";
import type { Policy } from "./types.ts";

interface Naming extends Partial<Pick<Policy, "credentials" | "authorization" | "approvals" | "log">> {
  egress?: { upstreamCa: string[] };
}

/**
 * The files that a policy makes the host read, run or believe: CAs, known hosts, Cedar rules, secrets, and a credential's command
 * with the paths among its arguments. Whoever can change one of them can change what the policy does.
 */
export function hostFilesOf({ egress, credentials = {}, authorization, approvals, log }: Naming): string[] {
  const files = [...(egress?.upstreamCa ?? [])];
  const collect = (file: string) => {
    files.push(file);
    return file;
  };
  absoluteCredentials(credentials, collect);
  if (authorization) mapAuthorizationPaths(authorization, collect);
  if (approvals) mapApprovalsPaths(approvals, collect);
  if (log) mapLogPaths(log, collect);
  const words = Object.values(credentials)
    .flatMap(({ from, ssh, login }) => [from, ssh?.passphrase, login?.clientSecret])
    .concat(approvals?.webhook?.secret, logSecrets(log ?? {}))
    .flatMap((source) => (typeof source === "object" ? source.command : []));
  return [...new Set([...files, ...words.filter(isAbsolute).map((word) => resolve(word))])];
}
