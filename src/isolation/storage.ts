import { statfsSync } from "node:fs";

/** By their numbers in statfs(2). */
const UNFIT: Record<number, string> = {
  2035054128: "an overlay",
  26985: "NFS",
  16914839: "9p",
  61791: "eCryptfs",
  4283649346: "CIFS",
  4266872130: "SMB",
};

/** Asked first, since such a directory would otherwise fail later, in a way that does not name the cause. */
export async function requireFitStorage(directory: string): Promise<void> {
  const type = UNFIT[statfsSync(directory).type >>> 0];
  if (type) throw (await import("./diagnose.ts")).unfitStorage(type);
}
