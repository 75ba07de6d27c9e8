/** What a later process needs to revoke a crashed run's tokens. It says where the key is, and holds no secret. */
import { existsSync, readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import type { SecretSource } from "../policy/credentials/index.ts";
import type { Mint } from "../policy/credentials/minters.ts";
import { type Lease, type LeaseRecord, loadMinter, type Minter } from "./minters/index.ts";
import { jsonFilesIn, writePrivateJson } from "./private-file.ts";
import { readSecret } from "./sources.ts";
import type { RunIdentity } from "./supply.ts";

/** How a credential is minted, and for whom. */
export interface MintOrder {
  name: string;
  identity: RunIdentity;
  from: SecretSource;
  mint: Mint;
}

interface StoredLease extends MintOrder {
  version: 1;
  record: LeaseRecord;
  /** JSON has no infinity, so that is `null`. */
  deadBy: number | null;
}

export function minterFor({ identity, from, mint }: MintOrder, env?: NodeJS.ProcessEnv): Promise<Minter> {
  return loadMinter(mint, {
    run: identity.run,
    key: () => readSecret(from, env),
    read: readSecret,
    identity: async (audience) => (await import("./identity/token.ts")).signIdentity(identity, audience),
  });
}

export function newRecordPath(runDirectory: string): string {
  return join(runDirectory, "leases", `${crypto.randomUUID()}.json`);
}

/** A crash may have come between a renewal and its record, so a lease that can be renewed is given a day more. */
const RENEWAL_MARGIN_MS = 24 * 3_600_000;

/** When a lease is dead even if it was never revoked. A token may outlive the time for which it is used. */
export function deadBy({ record, expiresAt, renew }: Lease): number {
  if (record?.kind === "sealed") return record.expiresAt ?? Infinity;
  return expiresAt + (renew ? RENEWAL_MARGIN_MS : 0);
}

export function storeLease(path: string, order: MintOrder, lease: Lease): void {
  const { record } = lease;
  if (record) writePrivateJson(path, { version: 1, ...order, record, deadBy: deadBy(lease) } satisfies StoredLease);
}

async function reclaim(path: string, env?: NodeJS.ProcessEnv): Promise<string | undefined> {
  let lease: StoredLease | undefined;
  try {
    lease = JSON.parse(readFileSync(path, "utf8")) as StoredLease;
    if (lease.version !== 1) return `${path} is from another version of Cofferdam`;
    await (await minterFor(lease, env)).reclaim(lease.record);
  } catch (error) {
    const expired = Date.now() > (lease?.deadBy ?? Infinity);
    if (!expired && existsSync(path)) return `${lease?.name ?? path}: ${messageOf(error)}`;
  }
  rmSync(path, { force: true });
  return undefined;
}

export async function reclaimLeases(runDirectory: string, env?: NodeJS.ProcessEnv): Promise<void> {
  const directory = join(runDirectory, "leases");
  const outcomes = await Promise.all(jsonFilesIn(directory).map((name) => reclaim(join(directory, name), env)));
  const failures = outcomes.filter((failure) => failure !== undefined);
  if (failures.length > 0) {
    throw new CofferdamError("credential", `run ${basename(runDirectory)} left tokens that are not revoked yet`, {
      fix: [...new Set(failures), `The next command tries again. If you revoke them yourself, delete ${directory}`],
    });
  }
  rmSync(directory, { recursive: true, force: true });
}
