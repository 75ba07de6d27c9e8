/** The host's own git. It reads the user's settings or an empty repository of ours, never the sandbox's. */
import { execFile } from "node:child_process";
import { isWithin } from "../../../paths.ts";

import { hostPath, SYSTEM_PATH } from "../../../programs.ts";

/** A repository's own settings can make git print without end, by including one another. */
export const MOST_PRINTED = 64 << 20;

interface GitOptions {
  /** A `git` below this directory may have come from a sandbox. */
  workspace: string;
  env: NodeJS.ProcessEnv;
  input?: string;
}

export interface HostCommand {
  argv: string[];
  env: NodeJS.ProcessEnv;
}

export function gitCommand(args: string[], { workspace, env }: GitOptions): HostCommand {
  const PATH = [...hostPath(), ...SYSTEM_PATH].filter((place) => !isWithin(place, workspace)).join(":");
  return { argv: ["git", ...args], env: { ...env, PATH } };
}

/** What git printed, or undefined if it failed or is not installed. */
export function git(args: string[], given: GitOptions): Promise<Buffer | undefined> {
  const { env } = gitCommand(args, given);
  const options = { cwd: "/", env, encoding: "buffer", maxBuffer: MOST_PRINTED, timeout: 20_000 } as const;
  return new Promise((resolve) => {
    const child = execFile("git", args, options, (error, output) => resolve(error ? undefined : output));
    child.stdin?.on("error", () => {}).end(given.input);
  });
}
