import type { Mint } from "../../policy/credentials/minters.ts";
import type { MintContext, Minter } from "./types.ts";

export type { Lease, LeaseRecord, MintContext, Minter } from "./types.ts";

/** Loads only the minter that is asked for. */
export async function loadMinter(mint: Mint, context: MintContext): Promise<Minter> {
  switch (mint.type) {
    case "vault":
      return (await import("./vault.ts")).createMinter(mint, context);
    case "aws":
      return (await import("./aws.ts")).createMinter(mint, context);
    case "oauth":
      return (await import("./oauth.ts")).createMinter(mint, context);
    case "github":
      return (await import("./github.ts")).createMinter(mint, context);
  }
}
