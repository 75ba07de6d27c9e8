import { existsSync } from "node:fs";
import { CofferdamError } from "../errors.ts";
import { headPath } from "../evidence/head.ts";
import { type Verification, verifyLog } from "../evidence/verify.ts";
import { findRun } from "../sandbox/runs/runs.ts";

import { operatorFor, type ServerFlag } from "./operator.ts";
import { printLines, toJson } from "./output.ts";

function verdict({ intact, status, events, problem }: Verification, live: boolean): string {
  if (!intact) return `NOT intact: ${problem}`;
  if (status === "ended") return `intact: ${events} events, signed to the run's end`;
  return live
    ? `intact so far: ${events} events, and the run is live`
    : `intact: ${events} events. It has no end because the run crashed; it was not cut`;
}

/** A run whose whole directory has been removed is still known by its head. */
function locate(reference: string): { id: string; live: boolean } {
  try {
    return findRun(reference);
  } catch (error) {
    if (/^[\da-f]+$/.test(reference) && existsSync(headPath(reference))) return { id: reference, live: false };
    throw error;
  }
}

async function check(reference: string, anchor: string | undefined, flags: ServerFlag) {
  if (flags.server === undefined) {
    const run = locate(reference);
    return { ...run, result: verifyLog(run.id, anchor) };
  }
  const operator = await operatorFor(flags);
  const { id, status } = await operator.run(reference);
  return { id, live: status === "live" || status === "paused", result: await operator.verify(id, { anchor }) };
}

export async function verify(
  reference: string,
  flags: ServerFlag & { json?: boolean; anchor?: string },
): Promise<number> {
  const anchor = flags.anchor?.trim().toLowerCase();
  if (anchor !== undefined && !/^[\da-f]{64}$/.test(anchor)) {
    throw new CofferdamError("log", "--anchor is no hash", {
      fix: "Give the 64 hex digits of an exported event's hash.",
    });
  }
  const { id, live, result } = await check(reference, anchor, flags);
  const status = result.status === "open" && !live ? "crashed" : result.status;
  await printLines([
    flags.json ? toJson({ id, ...result, status }) : `The log of run ${id} is ${verdict(result, live)}.`,
  ]);
  return result.intact ? 0 : 1;
}
