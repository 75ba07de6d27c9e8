/** Gives each tenant a number of its own, for good. `tenants/v1/NUMBER` in the state directory is a link to its name. */
import { createHash } from "node:crypto";
import { mkdirSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, errnoOf } from "../errors.ts";
import { stateDirectory } from "../paths.ts";

/** From 1 to `count`. The search starts at the name's hash, so other state directories mostly agree. */
export function tenantNumber(tenant: string, count: number): number {
  const directory = join(stateDirectory(), "tenants/v1");
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  const start = createHash("sha256").update(tenant).digest().readUInt32BE();
  for (let step = 0; step < count; step++) {
    const number = ((start + step) % count) + 1;
    const claim = join(directory, `${number}`);
    try {
      symlinkSync(tenant, claim);
    } catch (error) {
      if (errnoOf(error) !== "EEXIST") throw error;
    }
    if (readlinkSync(claim) === tenant) return number;
  }
  throw new CofferdamError("isolation", `all ${count} ranges of ids belong to other tenants`, {
    fix: `Delete the links in ${directory} that name tenants who are gone.`,
  });
}
