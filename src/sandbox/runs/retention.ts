/** Deletes old logs. In doubt a run is kept. */
import { existsSync, renameSync, rmSync, statSync } from "node:fs";
import { errnoOf, messageOf } from "../../errors.ts";
import { type Expiry, expiryPath } from "../../evidence/expiry.ts";
import { savedProgress } from "../../evidence/export/progress.ts";
import { headPath, logPath } from "../../evidence/head.ts";
import { readEvents } from "../../evidence/read.ts";
import { verifyLog } from "../../evidence/verify.ts";
import { removeTree, Workspace } from "../../state/workspace/index.ts";
import { claims, runDirectory, workspaceOf } from "./runs.ts";

const DAY = 86_400_000;
/** So that no one command pays for a long absence. */
const SWEEP_FOR_MS = 200;
/** Any other ending, one that a later release adds included, may be a containment. */
const ORDINARY = /^(?:closed|timeout|memory|disk|failed)$/;

/** In milliseconds since 1970. A run whose log is missing has just been made, or has been tampered with. */
export const lastWritten = (id: string) => statSync(logPath(id), { throwIfNoEntry: false })?.mtimeMs ?? Date.now();

/** Why the run cannot be deleted, even by name. */
export function inUse(id: string): string | undefined {
  if (claims().some((claim) => claim.id === id)) return "it is live, or still to be cleaned up";
  return Workspace.exists(workspaceOf(runDirectory(id))) ? "it has unapplied work" : undefined;
}

/** Why the run is deleted only by name. */
export function worthKeeping(id: string): string | undefined {
  try {
    const { status, events } = verifyLog(id);
    // The kill switch leaves a crash where the supervisor was wedged.
    if (status !== "ended") return status === "crashed" ? "it crashed or was killed" : "its log does not verify";
    if (savedProgress(id).some(({ delivered }) => delivered < events)) return "it has events that were not exported";
    for (const { type, ending } of readEvents(logPath(id))) {
      if (type === "tripwire") return "it set off a tripwire";
      if (type === "run.end" && !ORDINARY.test(String(ending))) return `it was ${ending}`;
    }
    return undefined;
  } catch (error) {
    return messageOf(error).split("\n")[0];
  }
}

export async function removeRun(id: string): Promise<void> {
  await removeTree(runDirectory(id));
  rmSync(headPath(id), { force: true });
}

async function expire(found: Expiry): Promise<void> {
  const { id, period } = found;
  const end = Math.ceil(lastWritten(id)) + period;
  // The rename gives the run to one command of several, and says when to look again if it stays.
  const next = expiryPath({ id, period, due: end > Date.now() ? end : Date.now() + Math.min(period, DAY) });
  try {
    renameSync(expiryPath(found), next);
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return;
    throw error;
  }
  if (existsSync(runDirectory(id))) {
    if (end > Date.now() || inUse(id)) return;
    const isKept = worthKeeping(id) !== undefined;
    if (isKept && savedProgress(id).length > 0) return;
    if (!isKept) await removeRun(id);
  }
  rmSync(next, { force: true });
}

export async function sweepLogs(due: Expiry[]): Promise<void> {
  const began = performance.now();
  for (const expiry of due) if (performance.now() - began < SWEEP_FOR_MS) await expire(expiry);
}
