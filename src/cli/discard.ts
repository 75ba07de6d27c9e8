import { operatorFor, type ServerFlag } from "./operator.ts";
import { toJson } from "./output.ts";

/** Deletes a run's unapplied work, even where its state cannot be read. The log stays. */
export async function discard(reference: string, flags: ServerFlag & { json?: boolean }): Promise<void> {
  const { run, discarded } = await (await operatorFor(flags)).discard(reference);
  if (flags.json) console.log(toJson({ run, discarded }));
  else console.log(discarded ? `Discarded the changes of run ${run}.` : `Run ${run} has no unapplied changes.`);
}
