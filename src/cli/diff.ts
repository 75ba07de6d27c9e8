import { fromTyped, listChanges, listLeftOut, openWork } from "./changes.ts";
import { complain, printLines, toJson } from "./output.ts";

const COLORS: Record<string, number> = { "+": 32, "-": 31, "@": 36, d: 1 };

const colored = (text: string) => text.replace(/^[-+@d].*/gm, (line) => `\x1b[${COLORS[line.charAt(0)]}m${line}\x1b[m`);

/** The patch alone goes to stdout. */
export async function diff(run: string, paths: string[], { stat, json }: { stat?: boolean; json?: boolean }) {
  const { id, workspace } = openWork(run);
  const isForReading = process.stdout.isTTY && !json;
  const top = workspace?.path ?? "/";
  const named = fromTyped(top, paths);
  const { changes = [], parts = [] } = stat
    ? { changes: await workspace?.changes(named) }
    : ((await workspace?.patch(named, { binary: !isForReading })) ?? {});
  if (json) return printLines([toJson({ run: id, changes, patch: stat ? undefined : parts.join("") })]);
  if (changes.length === 0) return complain(`run ${id} has no unapplied changes`);
  const leftOut = listLeftOut(changes, top, id);
  if (stat) return printLines([...listChanges(changes), ...leftOut]);

  const paint = isForReading && process.stdout.hasColors() ? colored : String;
  await printLines(parts.map((part) => paint(part.slice(0, -1))));
  const unshown = listChanges(changes.filter(({ git, type }) => git || type === "directory"));
  if (unshown.length > 0) complain(["apply also brings what a patch cannot show:", ...unshown].join("\n  "));
  if (leftOut.length > 0) complain(["apply does not take everything:", ...leftOut].join("\n  "));
}
