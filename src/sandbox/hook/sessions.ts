/**
 * Which run keeps an agent's session: `hooks/<key>/<n>` is a link whose text names the nth. Making the next link is
 * atomic, so of several hooks that start at once, one gets to start a keeper.
 */
import { existsSync, mkdirSync, readdirSync, readlinkSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { isAlive, ownName } from "../runs/owner.ts";
import { runDirectory } from "../runs/runs.ts";

const VERSION = "1";

export interface Keeping {
  number: number;
  run: string;
  /** Of the rules that it was started with. */
  digest: string;
  alive: boolean;
}

const root = () => join(stateDirectory(), "hooks");

/** Oldest first. */
export function keepingsOf(key: string): Keeping[] {
  const directory = join(root(), key);
  const numbers = (existsSync(directory) ? readdirSync(directory) : []).map(Number).sort((a, b) => a - b);
  return numbers.map((number) => {
    const [, run = "", digest = "", owner = ""] = readlinkSync(join(directory, `${number}`)).split(".");
    return { number, run, digest, alive: isAlive(owner) !== false };
  });
}

/** False if another process was first. */
export function claimKeeping(key: string, { number, run, digest }: Omit<Keeping, "alive">): boolean {
  mkdirSync(join(root(), key), { recursive: true, mode: 0o700 });
  try {
    symlinkSync([VERSION, run, digest, ownName()].join("."), join(root(), key, `${number}`));
    return true;
  } catch (error) {
    if (errnoOf(error) === "EEXIST") return false;
    throw error;
  }
}

/** Forgets the sessions whose logs have all been deleted. */
export function sweepSessions(): void {
  for (const key of readdirSync(root())) {
    const keepings = keepingsOf(key);
    const isGone = keepings.length > 0 && keepings.every(({ alive, run }) => !alive && !existsSync(runDirectory(run)));
    if (isGone) rmSync(join(root(), key), { recursive: true, force: true });
  }
}
