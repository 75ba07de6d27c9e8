import { pauseRemote } from "../sandbox/control/remote.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { runOn, type ServerFlag } from "./operator.ts";
import { printLines, toJson } from "./output.ts";

function command(action: "pause" | "resume", done: string) {
  return async (reference: string, { json, server }: ServerFlag & { json?: boolean }): Promise<void> => {
    const run = server === undefined ? findRun(reference) : await runOn(server, reference);
    await ("connection" in run ? run.connection.call(action, {}, run) : pauseRemote(run, action));
    await printLines([json ? toJson({ id: run.id, paused: action === "pause" }) : `${done} ${run.id}.`]);
  };
}

export const pause = command("pause", "Paused");
export const resume = command("resume", "Resumed");
