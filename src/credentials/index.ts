import { existsSync } from "node:fs";
import { join } from "node:path";

export { Broker, type BrokerOptions } from "./broker.ts";
export type { RunIdentity } from "./supply.ts";

const hasLeases = (runDirectory: string) => existsSync(join(runDirectory, "leases"));

/**
 * Revokes what a crashed run had minted. It rejects while a lease is left, and keeps that lease's record: call it
 * again later. `env` is where an `env:` key is looked up.
 */
export async function reclaimCredentials(runDirectory: string, env?: NodeJS.ProcessEnv): Promise<void> {
  if (hasLeases(runDirectory)) await (await import("./lease-records.ts")).reclaimLeases(runDirectory, env);
}

/** The same for several runs, with no long wait for a provider. Gives, by directory, why tokens are left. */
export async function reclaimCredentialsAside(runDirectories: string[]): Promise<Map<string, string>> {
  const left = runDirectories.filter(hasLeases);
  return left.length > 0 ? (await import("./start-revoker.ts")).startRevoker(left) : new Map();
}
