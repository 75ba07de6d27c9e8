import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { messageOf } from "../errors.ts";
import { HELPER_PATH } from "../paths.ts";

/** Built from revoker.ts. */
const REVOKER = join(dirname(HELPER_PATH), "revoker.mjs");

/** In a process of its own, a slow provider gets its full time, though this one may exit before. */
export async function startRevoker(runDirectories: string[]): Promise<Map<string, string>> {
  try {
    const child = spawn(process.execPath, [REVOKER, ...runDirectories], {
      cwd: "/",
      env: { ...process.env, NODE_OPTIONS: undefined },
      stdio: ["ignore", "ignore", "ignore", "pipe"],
      detached: true,
    });
    await once(child, "spawn");
    child.unref();
    return new Map((await json(child.stdio[3] as Readable)) as [string, string][]);
  } catch (error) {
    const problem = `its tokens are not revoked yet: ${REVOKER} failed (${messageOf(error)})`;
    return new Map(runDirectories.map((directory) => [directory, problem]));
  }
}
