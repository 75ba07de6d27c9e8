/** Logs that have a retention period: `expiry/ID.DUE.PERIOD`. Every command looks here, so the name says when. */
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stateDirectory } from "../paths.ts";

export interface Expiry {
  id: string;
  /** When to look at the run next, in milliseconds since 1970. */
  due: number;
  /** In milliseconds, from the run's last event. */
  period: number;
}

const directory = () => join(stateDirectory(), "expiry");
export const expiryPath = ({ id, due, period }: Expiry) => join(directory(), `${id}.${due}.${period}`);

export function expireAfter(id: string, period = Infinity): void {
  if (!Number.isSafeInteger(Date.now() + period)) return;
  mkdirSync(directory(), { recursive: true, mode: 0o700 });
  writeFileSync(expiryPath({ id, due: Date.now() + period, period }), "");
}

export function expiries(): Expiry[] {
  return (existsSync(directory()) ? readdirSync(directory()) : []).flatMap((name) => {
    const [, id, due, period] = /^([\da-f]+)\.(\d+)\.(\d+)$/.exec(name) ?? [];
    return id ? [{ id, due: Number(due), period: Number(period) }] : [];
  });
}

export const dueNow = () => expiries().filter(({ due }) => due <= Date.now());
