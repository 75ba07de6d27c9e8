import { CofferdamError } from "../errors.ts";
import { findRun, workspaceOf } from "../sandbox/runs.ts";
import { Workspace } from "../state/workspace/index.ts";
import { toJson } from "./output.ts";

/** Deletes a run's unapplied work, even where its state cannot be read. The log stays. */
export async function discard(run: string, { json }: { json?: boolean }): Promise<void> {
  const { id, directory, live } = findRun(run);
  if (live) throw new CofferdamError("run", `run ${id} is still live`, { fix: `End it first: cofferdam kill ${id}` });
  const discarded = Workspace.exists(workspaceOf(directory));
  await Workspace.discard(workspaceOf(directory));
  if (json) console.log(toJson({ run: id, discarded }));
  else console.log(discarded ? `Discarded the changes of run ${id}.` : `Run ${id} has no unapplied changes.`);
}
