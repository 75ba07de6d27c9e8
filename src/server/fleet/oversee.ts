/** What a client and whoever oversees it both do to a sandbox, each within its own role. Call in the sandbox's turn. */
import { GATE } from "../../sandbox/sandbox.ts";
import { conflict } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import type { Lives } from "./lives.ts";
import type { Hosted } from "./types.ts";

export async function setStill({ held, launcher }: Lives, caller: Caller, { id, state }: Hosted, still: boolean) {
  const live = held.get(id);
  if (!live || state !== "running") throw conflict(`sandbox ${id} is not running`);
  const { box } = live;
  if (still) {
    caller.require("run");
    // Or a client could make another's freeze its own, and then undo it.
    if (box.paused) return;
    await box.pause();
    live.stilled = true;
    const stop = box[GATE].watch((event) => {
      if (event?.type !== "resume") return;
      live.stilled = false;
      stop();
    });
    return;
  }
  const isOthers = launcher.tripped.has(box.id) || (box.paused && !live.stilled);
  if (isOthers || !caller.can("run")) caller.require("approve");
  if (!box.paused) return;
  launcher.tripped.delete(box.id);
  await box.resume();
}

/** Whether there was anything left to end. */
export async function killSaved(lives: Lives, caller: Caller, hosted: Hosted): Promise<boolean> {
  caller.require("kill");
  if (hosted.state === "ended") return false;
  await lives.letGo(hosted.id);
  await lives.finish(hosted, "killed", `it was killed by ${caller.label}`);
  return true;
}

export async function release<Result>(lives: Lives, hosted: Hosted, discard: () => Promise<Result>): Promise<Result> {
  if (hosted.state !== "ended") throw conflict(`run ${hosted.run} is still live\n  End it first.`);
  const result = await discard();
  await lives.giveUpWorkspace(hosted);
  return result;
}
