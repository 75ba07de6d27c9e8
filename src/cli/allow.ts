import { allowRemote } from "../sandbox/control/remote.ts";
import { findRun } from "../sandbox/runs/runs.ts";

import { runOn, type ServerFlag } from "./operator.ts";
import { printLines, toJson } from "./output.ts";

export async function allow(reference: string, rule: string, { json, server }: ServerFlag & { json?: boolean }) {
  const run = server === undefined ? findRun(reference) : await runOn(server, reference);
  await ("connection" in run ? run.connection.call("allow", { rule }, run) : allowRemote(run, rule));
  await printLines([json ? toJson({ id: run.id, rule }) : `Run ${run.id} may now reach ${rule}.`]);
}
