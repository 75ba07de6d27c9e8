/** Cleans up after runs: their own supervisor does at the end, and the next command does if that one died. */
import { renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { reclaimCredentials, reclaimCredentialsAside } from "../../credentials/index.ts";
import { errnoOf, messageOf } from "../../errors.ts";
import { dueNow } from "../../evidence/expiry.ts";
import { hasBegun } from "../../evidence/head.ts";
import { removePlaced } from "../../isolation/kubernetes/placement.ts";
import { sweepImages } from "../../state/images/index.ts";
import { removeCgroups } from "../../state/limits/cgroups.ts";
import { sweepSnapshots } from "../../state/snapshots/shelf.ts";
import { recoverApplies, removeTree, Workspace } from "../../state/workspace/index.ts";
import { isAlive, ownName } from "./owner.ts";
import {
  type Claim,
  claimPath,
  claims,
  forgetUnbegun,
  readClaim,
  releaseClaim,
  runDirectory,
  scratchOf,
  workspaceOf,
} from "./runs.ts";

/** A provider that is down must not delay every command. */
const RETRY_AFTER_MS = 30_000;
/** A server that dies leaves many runs. */
const AT_ONCE = 16;
/** What a supervisor makes in its run's directory, or drafts there, that is of no use without it. */
const TRANSIENT = ["control", "claim", "last"];
const NOBODY = "nobody";

/** Runs every step, whatever the others do, and gives what went wrong. */
export async function attemptAll(steps: (() => unknown)[]): Promise<string[]> {
  const results = await Promise.allSettled(steps.map(async (step) => step()));
  return results.flatMap((result) => (result.status === "rejected" ? [messageOf(result.reason)] : []));
}

/** Ends a claim. After a failure it stays, with no owner, for a later command to try again. */
export function settleClaim(claim: Claim, isClean: boolean): void {
  if (isClean) {
    releaseClaim(claim);
  } else {
    utimesSync(claimPath(claim), new Date(), new Date());
    renameSync(claimPath(claim), claimPath({ id: claim.id, phase: "ending", owner: NOBODY }));
  }
}

const lastTried = (claim: Claim) => statSync(claimPath(claim), { throwIfNoEntry: false })?.mtimeMs ?? Date.now();

async function isAbandoned(claim: Claim): Promise<boolean> {
  const alive = claim.owner !== NOBODY && isAlive(claim.owner);
  if (alive !== undefined && claim.owner !== NOBODY) return !alive;
  const age = Date.now() - lastTried(claim);
  return age > RETRY_AFTER_MS && !(await (await import("../control/remote.ts")).answers(runDirectory(claim.id)));
}

/** `revoking` is what went wrong when the caller did that. With `work`, the workspace is its supervisor's to finish. */
export async function reclaimRun(found: Claim, leave: { revoking?: string[]; work?: boolean } = {}): Promise<string[]> {
  const claim: Claim = { id: found.id, phase: "ending", owner: ownName() };
  try {
    renameSync(claimPath(found), claimPath(claim));
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return [];
    throw error;
  }
  if (!hasBegun(claim.id)) {
    forgetUnbegun(claim);
    return [];
  }
  const directory = runDirectory(claim.id);
  const workspace = workspaceOf(directory);
  const problems = await attemptAll([
    () => leave.revoking ?? reclaimCredentials(directory),
    async () => (await import("../../evidence/verify.ts")).sealCrashed(claim.id),
    async () => {
      // A pod has ended with its supervisor, and its object goes with the lease if it cannot go now.
      await removePlaced(scratchOf(directory)).catch(() => {});
      await removeCgroups(readClaim(claim)?.cgroups ?? []);
      for (const name of TRANSIENT) rmSync(join(directory, name), { force: true });
      await removeTree(scratchOf(directory));
      if (!leave.work) await (Workspace.exists(workspace) ? Workspace.open(workspace).finish() : removeTree(workspace));
    },
  ]);
  problems.push(...(leave.revoking ?? []));
  settleClaim(claim, problems.length === 0);
  return problems.map((problem) => `cleaning up after run ${claim.id} will be tried again: ${problem}`);
}

async function expireLogs(): Promise<void> {
  const due = dueNow();
  if (due.length > 0) await (await import("./retention.ts")).sweepLogs(due);
}

/** Gives what could not be done, as warnings. The run that is `needed` does not wait for its turn to be tried again. */
export async function reclaim(needed?: string): Promise<string[]> {
  const warnings = await attemptAll([recoverApplies, sweepSnapshots, sweepImages, expireLogs]);
  const forEach = async (all: Claim[], step: (claim: Claim) => Promise<unknown>) => {
    const waiting = [...all];
    const work = async () => {
      for (let claim = waiting.pop(); claim; claim = waiting.pop()) {
        const { id } = claim;
        // On a disk that is full or read-only, the commands that could help must still run.
        await step(claim).catch((error) => warnings.push(`cannot clean up after run ${id}: ${messageOf(error)}`));
      }
    };
    await Promise.all(waiting.slice(0, AT_ONCE).map(work));
  };
  const due: Claim[] = [];
  await forEach(claims(), async (claim) => {
    if ((claim.owner === NOBODY && claim.id === needed) || (await isAbandoned(claim))) due.push(claim);
  });
  const unrevoked = await reclaimCredentialsAside(due.map(({ id }) => runDirectory(id)));
  await forEach(due, async (claim) => {
    const problem = unrevoked.get(runDirectory(claim.id));
    warnings.push(...(await reclaimRun(claim, { revoking: problem ? [problem] : [] })));
  });
  return warnings;
}

/** For whoever has just taken the server's lock. One that ran in an earlier container cannot be seen from here, yet is dead. */
export function disownHosted(): void {
  for (const claim of claims()) {
    if (isAlive(claim.owner) !== undefined || !readClaim(claim)?.run.hosted) continue;
    // A name from no boot of this machine.
    renameSync(claimPath(claim), claimPath({ ...claim, owner: "departed" }));
  }
}

/** Tries again at once what a run's own supervisor could not clean up. */
export async function reclaimNow(id: string): Promise<string[]> {
  const left = claims().find((claim) => claim.id === id && (claim.owner === NOBODY || isAlive(claim.owner) === false));
  return left ? reclaimRun(left) : [];
}
