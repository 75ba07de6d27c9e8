/**
 * A server puts sandboxes to sleep, and wakes them at their next use. Those have no run for the kill switch to find, so
 * it leaves a notice, which the server reads before it wakes one.
 */
import { appendFileSync, existsSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { stateDirectory } from "../../paths.ts";
import type { KillOrder } from "./kill-order.ts";

/** `shared` is the order's number among replicas, if it came from there. */
export type KillNotice = KillOrder & { agent?: string; tenant?: string; shared?: number };

const path = () => join(stateDirectory(), "server/kills.jsonl");

/** With neither an agent nor a tenant, it is for all. */
export function leaveNotice(notice: KillNotice): void {
  if (!existsSync(dirname(path()))) return;
  // The first line break ends whatever a full disk cut short.
  appendFileSync(path(), `\n${JSON.stringify({ version: 1, ...notice })}\n`, { mode: 0o600 });
}

export const noticesSize = () => statSync(path(), { throwIfNoEntry: false })?.size ?? 0;

export function readNotices(): KillNotice[] {
  return (existsSync(path()) ? readFileSync(path(), "utf8").split("\n") : []).flatMap((line) => {
    try {
      return [JSON.parse(line)];
    } catch {
      return [];
    }
  });
}
