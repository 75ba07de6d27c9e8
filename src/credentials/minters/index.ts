import { CofferdamError } from "../../errors.ts";
import type { Mint } from "../../policy/credentials/minters.ts";
import type { MintContext, Minter } from "./types.ts";

export type { Lease, LeaseRecord, MintContext, Minter } from "./types.ts";

/** Loads only the minter that is asked for. */
export async function loadMinter(mint: Mint, _context: MintContext): Promise<Minter> {
  throw new CofferdamError("credential", `there is no minter for ${mint.type}`);
}
