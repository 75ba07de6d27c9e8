/** Tries each tier for real, in a state directory and a workspace of its own. */
import { mkdirSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import { type Enforcers, GUEST_HELPER } from "../isolation/index.ts";
import { stateDirectory } from "../paths.ts";
import type { Isolation } from "../policy/types.ts";
import { removeTree } from "../state/workspace/index.ts";
import { Sandbox } from "./sandbox.ts";

export interface TierReport {
  tier: Isolation;
  works: boolean;
  /** From the start to the end of the trial, in milliseconds. */
  duration?: number;
  limits?: Enforcers;
  /** The cause, then the fix. */
  problem?: string;
}

async function tryTier(tier: Isolation, workspace: string): Promise<TierReport> {
  try {
    await using box = await Sandbox.create({
      profile: "trusted",
      isolation: tier,
      workspace: { path: workspace },
      limits: { cpus: 1 },
    });
    const { exitCode, stderr } = await box.exec([GUEST_HELPER, "file", "write", "made-inside"], { timeout: "30s" });
    const { duration, limits, changes } = await box.close();
    if (exitCode !== 0 || changes[0]?.path !== "made-inside") {
      throw new CofferdamError(
        "isolation",
        `it started, but could not write to its workspace (exit ${exitCode}) ${stderr}`,
      );
    }
    return { tier, works: true, duration, limits };
  } catch (error) {
    return { tier, works: false, problem: messageOf(error) };
  }
}

/** It points COFFERDAM_HOME elsewhere while it runs, so nothing else in this process may use a sandbox meanwhile. */
export async function checkTiers(): Promise<TierReport[]> {
  const home = stateDirectory();
  mkdirSync(home, { recursive: true, mode: 0o700 });
  // Below the real one, since what its file system can do matters.
  const trial = mkdtempSync(join(home, "doctor-"));
  const workspace = join(trial, "workspace");
  mkdirSync(workspace);
  process.env.COFFERDAM_HOME = join(trial, "state");
  try {
    const reports: TierReport[] = [];
    for (const tier of ["container", "gvisor"] as const) reports.push(await tryTier(tier, workspace));
    return reports;
  } finally {
    process.env.COFFERDAM_HOME = home;
    await removeTree(trial);
  }
}
