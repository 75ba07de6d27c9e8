import type { Work } from "../sandbox/control/operator.ts";
import type { ShownChange } from "../state/workspace/apply/shown.ts";
import type { Change } from "../state/workspace/index.ts";
import { fromTyped, listChanges, listLeftOut } from "./changes.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, printLines, printVerbatim, toJson } from "./output.ts";

const COLORS: Record<string, number> = { "+": 32, "-": 31, "@": 36, d: 1 };

const colored = (text: string) => text.replace(/^[-+@d].*/gm, (line) => `\x1b[${COLORS[line.charAt(0)]}m${line}\x1b[m`);

/** The patch alone goes to stdout. */
export async function diff(reference: string, typed: string[], flags: ServerFlag & { stat?: boolean; json?: boolean }) {
  const { stat, json } = flags;
  const isForReading = process.stdout.isTTY && !json;
  const operator = await operatorFor(flags);
  const { run, paths } = await fromTyped(operator, reference, typed);
  const work: Work<Change & Partial<ShownChange>> = await (stat
    ? operator.changes(run, { paths })
    : operator.diff(run, { paths, binary: !isForReading }));
  const { run: id, workspace: top = "/" } = work;
  const changes = work.changes.map(({ patch: _, stamp: __, ...change }) => change);
  const parts = work.changes.flatMap(({ patch }) => patch || []);
  if (json) return printLines([toJson({ run: id, changes, patch: stat ? undefined : parts.join("") })]);
  if (changes.length === 0) return complain(`run ${id} has no unapplied changes`);
  const leftOut = listLeftOut(changes, top, id);
  if (stat) return printLines([...listChanges(changes), ...leftOut]);

  const paint = isForReading && process.stdout.hasColors() ? colored : String;
  await printVerbatim(parts.map((part) => paint(part.slice(0, -1))));
  const unshown = listChanges(changes.filter(({ git, type }) => git || type === "directory"));
  if (unshown.length > 0) complain(["apply also brings what a patch cannot show:", ...unshown].join("\n  "));
  if (leftOut.length > 0) complain(["apply does not take everything:", ...leftOut].join("\n  "));
}
