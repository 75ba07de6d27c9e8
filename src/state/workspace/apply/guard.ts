/** An apply that is killed cannot undo itself, so a process stands by that does. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, join } from "node:path";
import { HELPER_PATH, stateDirectory } from "../../../paths.ts";

/** Built from undo.ts. */
const UNDO = join(dirname(HELPER_PATH), "undo.mjs");

/** Runs `action`. If this process dies first, the guard's input ends, and it settles the directory's journal. */
export async function guarded(directory: string, action: () => Promise<void>): Promise<void> {
  // In a session of its own, it outlives a kill of our process group.
  const options = { env: { COFFERDAM_HOME: stateDirectory() }, cwd: "/", detached: true };
  const args = ["workspace", "guard", process.execPath, UNDO, directory];
  const guard = spawn(HELPER_PATH, args, { ...options, stdio: ["pipe", "ignore", "ignore"] });
  await once(guard, "spawn");
  const closed = once(guard, "close");
  try {
    await action();
  } finally {
    guard.kill("SIGKILL");
    await closed;
  }
}
