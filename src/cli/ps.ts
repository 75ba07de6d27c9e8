import { formatDuration } from "../policy/units.ts";
import type { RunSummary } from "../sandbox/control/operator.ts";
import { shellWord } from "../text.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { printLines, table, toJson } from "./output.ts";
import { tierName } from "./receipt.ts";

const WIDEST_COMMAND = 50;

function row({ id, status, started, isolation, emulated, agent, workspace, command = [] }: RunSummary): string[] {
  const line = command.map(shellWord).join(" ");
  const short = line.length > WIDEST_COMMAND ? `${line.slice(0, WIDEST_COMMAND - 1)}…` : line;
  const tier = isolation && tierName({ isolation, emulated });
  const age = formatDuration(Math.max(0, Date.now() - Date.parse(started)));
  return [id, status, age, tier ?? "?", agent ?? "?", workspace ?? "?", short];
}

export async function ps(flags: ServerFlag & { all?: boolean; json?: boolean }): Promise<void> {
  const runs = await (await operatorFor(flags)).runs({ all: flags.all });
  const heading = ["RUN", "STATUS", "AGE", "TIER", "AGENT", "WORKSPACE", "COMMAND"];
  await printLines(flags.json ? [toJson(runs)] : table([heading, ...runs.map(row)]));
}
