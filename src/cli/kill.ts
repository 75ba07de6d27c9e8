import type { KillOptions, KillTarget } from "../sandbox/containment/kill.ts";
import { reclaim } from "../sandbox/runs/reclaim.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, printLines, toJson } from "./output.ts";

export async function kill(run: string | undefined, flags: KillTarget & KillOptions & ServerFlag & { json?: boolean }) {
  const { agent, tenant, all, reason, json } = flags;
  const operator = await operatorFor(flags);
  const killed = await operator.kill({ run, agent, tenant, all }, { reason });
  const lines = killed.map(({ id, forced, pid }) =>
    forced
      ? `Killed ${id} from outside: its supervisor${pid ? ` (pid ${pid})` : ""} did not answer, and is left as it is.`
      : `Killed ${id}.`,
  );
  if (killed.length === 0)
    lines.push(run ? `Run ${(await operator.run(run)).id} had already ended.` : "No live run matches.");
  await printLines(json ? [toJson(killed)] : lines);
  for (const { id, problems } of killed) for (const problem of problems) complain(`run ${id}: ${problem}`);
  // Runs whose supervisors had died may have left tokens too.
  for (const warning of await reclaim()) complain(warning);
  return killed.some(({ problems }) => problems.length > 0) ? 1 : 0;
}
