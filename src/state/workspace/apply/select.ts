/** Which changes a list of named paths stands for. */
import { resolve } from "node:path";
import { CofferdamError } from "../../../errors.ts";
import { isWithin } from "../../../paths.ts";
import { printable } from "../../../text.ts";
import { lineage } from "../lineage.ts";
import type { Item, Review } from "../review/review.ts";

/**
 * The items at or below `paths`, or all. A held or ignored one is released only by a name that is itself held or
 * ignored, so that naming `.` or `src` releases nothing.
 */
export function select({ items, state }: Review, paths: string[]): Item[] {
  if (paths.length === 0) return items;
  const named = new Map(paths.map((path) => [resolve(state.path, path), path]));
  const unused = new Set(named.keys());
  unused.delete(state.path);
  const selected: Item[] = [];
  for (const item of items) {
    const names = lineage(item.path).filter(
      (path) => named.has(path) && !(isWithin(state.path, path) && path !== state.path),
    );
    for (const name of names) unused.delete(name);
    const [nearest] = names;
    if (!nearest && !(item.change.git && named.has(state.path))) continue;
    const { leftOut, under: _, ...change } = item.change;
    const covers = (at: string | undefined) => !at || (nearest !== undefined && isWithin(nearest, at));
    if (leftOut !== "held" && leftOut !== "ignored") selected.push(item);
    else if (!covers(item.ignoredAt)) selected.push(item);
    else selected.push({ ...item, change: covers(item.heldAt) ? change : { ...change, leftOut: "held" } });
  }
  const [missing] = unused;
  if (missing) {
    throw new CofferdamError("workspace", `the run has no unapplied change at ${printable(named.get(missing) ?? "")}`, {
      fix: `Name a path below ${printable(state.path)}, as "cofferdam diff RUN --stat" lists them.`,
    });
  }
  return selected;
}
