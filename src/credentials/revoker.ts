/**
 * The program that revokes ended runs' tokens for a command that has other things to do. It reports on descriptor 3 when
 * it is done or has waited long, and in the second case goes on alone.
 */
import { closeSync, writeFileSync } from "node:fs";
import { messageOf } from "../errors.ts";
import { reclaimLeases } from "./lease-records.ts";

const REPORT = 3;
/** Of idle time, so that a busy machine is not taken for a slow provider. */
const PATIENCE_MS = 2000;
/** A server that dies leaves many runs. */
const AT_ONCE = 16;

const waiting = process.argv.slice(2);
const slow = "its tokens are not revoked yet: their provider is slow, and is still being asked in the background";
const problems = new Map(waiting.map((directory) => [directory, slow]));
let reported = false;

function report(): void {
  clearInterval(watch);
  if (reported) return;
  reported = true;
  try {
    writeFileSync(REPORT, JSON.stringify([...problems]));
    closeSync(REPORT);
  } catch {
    // The command has gone. The records tell the next one what is left.
  }
}

const watch = setInterval(() => performance.eventLoopUtilization().idle > PATIENCE_MS && report(), 100);

async function work(): Promise<void> {
  for (let directory = waiting.pop(); directory; directory = waiting.pop()) {
    try {
      await reclaimLeases(directory);
      problems.delete(directory);
    } catch (error) {
      problems.set(directory, messageOf(error));
    }
  }
}

await Promise.all(waiting.slice(0, AT_ONCE).map(work));
report();
