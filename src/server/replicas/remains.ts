/** What a run leaves outside its replica: minted credentials, and a pod. Any replica can remove them from these notes. */
import { timingSafeEqual } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { reclaimCredentials } from "../../credentials/index.ts";
import { jsonFilesIn } from "../../credentials/private-file.ts";
import { removePlaced } from "../../isolation/kubernetes/placement.ts";
import { attemptAll } from "../../sandbox/runs/reclaim.ts";
import { runDirectory, scratchOf } from "../../sandbox/runs/runs.ts";
import { serverDirectory } from "../store/sqlite.ts";
import type { Derive } from "./secret.ts";

const POD = join(scratchOf("."), "pod.json");
const SEAL_LENGTH = 64;

/** A lease's record names a key and where to send it, so one that the database could forge would give keys away. */
const sealOf = (derive: Derive, run: string, text: string) => derive("remains", run, text).toString("hex");

/** Null if there are none. */
export function packRemains(derive: Derive, run: string): string | null {
  const directory = runDirectory(run);
  const leases = jsonFilesIn(join(directory, "leases")).map((name) => join("leases", name));
  const names = [...leases, POD].filter((name) => existsSync(join(directory, name)));
  if (names.length === 0) return null;
  const files = Object.fromEntries(names.map((name) => [name, readFileSync(join(directory, name), "utf8")]));
  const text = JSON.stringify({ version: 1, files });
  return sealOf(derive, run, text) + text;
}

/** Gives what went wrong with each. It is safe to repeat. */
export async function removeRemains(derive: Derive, run: string, packed: string | null) {
  if (packed === null) return { revoking: [], destroying: [] };
  const text = packed.slice(SEAL_LENGTH);
  const seal = Buffer.alloc(SEAL_LENGTH, packed.slice(0, SEAL_LENGTH));
  if (!timingSafeEqual(seal, Buffer.from(sealOf(derive, run, text)))) {
    return { revoking: ["the record of its credentials was changed in the database"], destroying: [] };
  }
  const scratch = mkdtempSync(join(serverDirectory(), "remains-"));
  const directory = join(scratch, run);
  try {
    for (const [name, content] of Object.entries<string>(JSON.parse(text).files)) {
      mkdirSync(dirname(join(directory, name)), { recursive: true, mode: 0o700 });
      writeFileSync(join(directory, name), content, { mode: 0o600 });
    }
    const [revoking, destroying] = await Promise.all([
      attemptAll([() => reclaimCredentials(directory)]),
      attemptAll([() => removePlaced(scratchOf(directory))]),
    ]);
    // Its last line is advice about a directory that is about to go.
    return { revoking: revoking.map((problem) => problem.replace(/\n.*$/, "")), destroying };
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
