/**
 * The kill switch's first step is a file in the run's directory. A supervisor looks for it before it lets anything out,
 * so the run is cut off as soon as the file is there, whether its supervisor is awake or wakes later.
 */
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { EventInput } from "../../evidence/events.ts";
import { runDirectory } from "../runs/runs.ts";

export interface KillOrder {
  /** Who gave it. */
  by: string;
  reason?: string;
  time?: string;
}

export const orderPath = (run: string) => join(runDirectory(run), "killed.json");

/** The first order stands. */
export function placeOrder(run: string, order: KillOrder): void {
  const path = orderPath(run);
  if (existsSync(path)) return;
  // A run is claimed just before it has a directory.
  mkdirSync(runDirectory(run), { recursive: true, mode: 0o700 });
  const draft = `${path}.${process.pid}`;
  try {
    writeFileSync(draft, JSON.stringify({ version: 1, ...order }), { mode: 0o600 });
  } finally {
    // A full disk may leave it empty, and it counts all the same.
    if (existsSync(draft)) renameSync(draft, path);
  }
}

export function readOrder(run: string): KillOrder {
  try {
    const { by, reason, time } = JSON.parse(readFileSync(orderPath(run), "utf8"));
    return { by: String(by), reason, time };
  } catch {
    return { by: "someone who is not recorded" };
  }
}

export const describeOrder = ({ by, reason }: KillOrder) => `it was killed by ${by}${reason ? `: ${reason}` : ""}`;

export function cutEvent({ by, reason, time }: KillOrder, parent = 1): EventInput {
  return { type: "kill", parent, action: "cut", by, reason, ordered: time };
}
