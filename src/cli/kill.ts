import { CofferdamError } from "../errors.ts";
import { killRun } from "../sandbox/kill.ts";
import { findRun, liveRuns } from "../sandbox/runs.ts";
import { printLines, toJson } from "./output.ts";

interface KillFlags {
  agent?: string;
  tenant?: string;
  all?: boolean;
  json?: boolean;
}

export async function kill(reference: string | undefined, { agent, tenant, all, json }: KillFlags): Promise<void> {
  const ways = [reference, agent ?? tenant, all].filter((way) => way !== undefined);
  if (ways.length !== 1) {
    throw new CofferdamError("run", "say which runs to end", {
      fix: "Give one of: RUN, --agent NAME, --tenant NAME, --all",
    });
  }
  const id = reference === undefined ? undefined : findRun(reference).id;
  const runs = liveRuns().filter(
    (run) => run.id === (id ?? run.id) && run.agent === (agent ?? run.agent) && run.tenant === (tenant ?? run.tenant),
  );
  await Promise.all(runs.map(({ id }) => killRun(id)));
  const lines =
    runs.length > 0
      ? runs.map(({ id }) => `Killed ${id}.`)
      : [id ? `Run ${id} had already ended.` : "No live run matches."];
  await printLines(json ? [toJson(runs)] : lines);
}
