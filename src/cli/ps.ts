import type { RunEvent } from "../evidence/events.ts";
import { logPath } from "../evidence/head.ts";
import { readEvents } from "../evidence/read.ts";
import { formatDuration } from "../policy/units.ts";
import { liveRuns, type RunInfo, runDirectory, runIds, workspaceOf } from "../sandbox/runs.ts";
import { Workspace } from "../state/workspace/index.ts";
import { shellWord } from "../text.ts";
import { printLines, table, toJson } from "./output.ts";
import { tierName } from "./receipt.ts";

const WIDEST_COMMAND = 50;

type Listed = Omit<RunInfo, "pid"> & { status: "live" | "paused" | "unapplied" | "ended"; command?: string[] };

/** A run's start, and its first program. A damaged log is for `log verify` to report, and must not hide other runs. */
function opening(id: string): { start?: RunEvent; command?: string[]; emulated?: true } {
  let start: RunEvent | undefined;
  let emulated: true | undefined;
  try {
    for (const event of readEvents(logPath(id))) {
      start ??= event;
      if (event.emulated) emulated = true;
      if (event.type === "exec") return { start, emulated, command: event.argv as string[] };
    }
  } catch {}
  return { start, emulated };
}

function describeEnded(id: string): Listed[] {
  const { start, command, emulated } = opening(id);
  if (!start) return [];
  const { isolation, tenant, agent, task, workspace } = start as unknown as RunInfo;
  const status = Workspace.exists(workspaceOf(runDirectory(id))) ? "unapplied" : "ended";
  return [{ id, started: start.time, isolation, emulated, tenant, agent, task, workspace, command, status }];
}

function row({ id, status, started, isolation, emulated, agent, workspace, command = [] }: Listed): string[] {
  const line = command.map(shellWord).join(" ");
  const short = line.length > WIDEST_COMMAND ? `${line.slice(0, WIDEST_COMMAND - 1)}…` : line;
  return [
    id,
    status,
    formatDuration(Date.now() - Date.parse(started)),
    tierName({ isolation, emulated }),
    agent,
    workspace,
    short,
  ];
}

export async function ps({ all, json }: { all?: boolean; json?: boolean }): Promise<void> {
  const live = liveRuns().map(
    (run): Listed => ({ ...run, status: run.paused ? "paused" : "live", command: opening(run.id).command }),
  );
  const ended = all
    ? runIds()
        .filter((id) => !live.some((run) => run.id === id))
        .flatMap(describeEnded)
    : [];
  const runs = [...ended, ...live].sort((a, b) => a.started.localeCompare(b.started));
  const heading = ["RUN", "STATUS", "AGE", "TIER", "AGENT", "WORKSPACE", "COMMAND"];
  await printLines(json ? [toJson(runs)] : table([heading, ...runs.map(row)]));
}
