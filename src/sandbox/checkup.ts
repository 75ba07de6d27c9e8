/** Tries each tier for real, in a state directory and a workspace of its own. */
import { existsSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import type { Enforcers } from "../isolation/index.ts";
import { cacheDirectory } from "../isolation/microvm/cache.ts";
import { forgetFailures, vetFirecracker } from "../isolation/microvm/choose.ts";
import { stateDirectory } from "../paths.ts";
import type { Isolation } from "../policy/types.ts";
import { removeTree } from "../state/workspace/index.ts";
import { Sandbox } from "./sandbox.ts";
import type { Receipt, SandboxOptions } from "./types.ts";

export interface TierReport {
  tier: Isolation | "firecracker";
  works: boolean;
  emulated?: boolean;
  /** From the start to the end of the trial, in milliseconds. */
  duration?: number;
  limits?: Enforcers;
  /** The cause, then the fix. */
  problem?: string;
}

/** No rule allows it, so nothing is sent. */
const REFUSED = "refused.invalid";
const ASKS = {
  linux: ["sh", "-c", `getent hosts ${REFUSED} || nslookup ${REFUSED}`],
  wasm: ["js", "-e", `fetch("http://${REFUSED}").catch(() => {})`],
};

/** Where the trials run, and for whom. */
export interface Trials extends Pick<SandboxOptions, "kubernetes"> {
  tenant?: string;
  onProgress(text: string): void;
}

/** A short conformance pass: a program runs, and each layer holds. */
async function pass(tier: Isolation, trial: string, { tenant, ...options }: Trials): Promise<Receipt> {
  const [path, canary] = [mkdtempSync(join(trial, "workspace-")), join(trial, "canary")];
  writeFileSync(canary, "");
  await using box = await Sandbox.create(
    { profile: "trusted", isolation: tier, tenant, workspace: { path }, limits: { cpus: 1 } },
    options,
  );
  await box.exec(ASKS[box.capabilities.programs], { timeout: "60s" });
  await box.files.write("made-inside", "");
  const seesHost = await box.files.stat(canary);
  const receipt = await box.close();
  const findings = {
    "it sees a file of the host's": seesHost,
    "it wrote to the host's workspace": existsSync(join(path, "made-inside")),
    "what it wrote was lost": receipt.changes[0]?.path !== "made-inside",
    "its look-up did not reach the gateway": !receipt.refused.some(({ target }) => target.startsWith(REFUSED)),
  };
  const [finding] = Object.entries(findings).find(([, found]) => found) ?? [];
  if (finding) throw new CofferdamError("isolation", `it started, but ${finding}`);
  return receipt;
}

async function report(tier: TierReport["tier"], trial: () => Promise<Receipt | undefined>): Promise<TierReport[]> {
  try {
    const receipt = await trial();
    return receipt
      ? [{ tier, works: true, emulated: receipt.emulated, duration: receipt.duration, limits: receipt.limits }]
      : [];
  } catch (error) {
    return [{ tier, works: false, problem: messageOf(error) }];
  }
}

/** It points COFFERDAM_HOME elsewhere while it runs, so nothing else in this process may use a sandbox meanwhile. */
export async function checkTiers(tiers: Isolation[], trials: Trials): Promise<TierReport[]> {
  const home = stateDirectory();
  mkdirSync(home, { recursive: true, mode: 0o700 });
  // What is learnt about KVM and Firecracker is for later runs.
  if (tiers.includes("microvm")) process.env.COFFERDAM_VM_CACHE ??= cacheDirectory();
  // Below the real one, since what its file system can do matters.
  const trial = mkdtempSync(join(home, "doctor-"));
  process.env.COFFERDAM_HOME = join(trial, "state");
  const tryFirecracker = async () => {
    let receipt: Receipt | undefined;
    forgetFailures();
    await vetFirecracker(async () => {
      receipt = await pass("microvm", trial, trials);
    });
    return receipt;
  };
  try {
    const reports: TierReport[] = [];
    for (const tier of tiers) {
      if (tier === "microvm" && !trials.kubernetes) reports.push(...(await report("firecracker", tryFirecracker)));
      reports.push(...(await report(tier, () => pass(tier, trial, trials))));
    }
    return reports;
  } finally {
    process.env.COFFERDAM_HOME = home;
    await removeTree(trial);
  }
}
