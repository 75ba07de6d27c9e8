import { operatorFor, type ServerFlag } from "./operator.ts";
import { printLines, toJson } from "./output.ts";

/** Deletes a run's unapplied work, even where its state cannot be read. The log stays. */
export async function discard(reference: string, flags: ServerFlag & { json?: boolean }): Promise<void> {
  const { run, discarded } = await (await operatorFor(flags)).discard(reference);
  const said = discarded ? `Discarded the changes of run ${run}.` : `Run ${run} has no unapplied changes.`;
  await printLines([flags.json ? toJson({ run, discarded }) : said]);
}
