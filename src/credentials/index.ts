import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Reclaiming } from "./lease-records.ts";

export { Broker, type BrokerOptions } from "./broker.ts";
export type { RunIdentity } from "./supply.ts";

/**
 * Revokes what a crashed run had minted. It rejects while a lease is left, and keeps that lease's record: call it
 * again later.
 */
export async function reclaimCredentials(runDirectory: string, how?: Reclaiming): Promise<void> {
  if (!existsSync(join(runDirectory, "leases"))) return;
  const { reclaimLeases } = await import("./lease-records.ts");
  await reclaimLeases(runDirectory, how);
}
