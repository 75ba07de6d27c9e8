import type { CaseId, Radius, Reach } from "./types.ts";

export interface Comparison {
  /** The baseline's radius. */
  score: number;
  /** Whether the number has risen. */
  grew: boolean;
  added: (Reach & { case: CaseId })[];
  removed: (Reach & { case: CaseId })[];
}

function entries({ cases }: Radius): Map<string, Comparison["added"][number]> {
  const all = cases.flatMap(({ id, reach }) => reach.map((entry) => ({ ...entry, case: id })));
  const named = (name: string) => name.replace(/ \(\d+ live now.*/, "");
  return new Map(
    all.map((entry) => [
      JSON.stringify([entry.case, entry.kind, named(entry.name), entry.scope, entry.asks, entry.only]),
      entry,
    ]),
  );
}

export function compareRadius(radius: Radius, baseline: Radius): Comparison {
  const [now, before] = [entries(radius), entries(baseline)];
  const only = (one: typeof now, other: typeof now) =>
    [...one].flatMap(([key, entry]) => (other.has(key) ? [] : entry));
  return {
    score: baseline.score,
    grew: radius.score > baseline.score,
    added: only(now, before),
    removed: only(before, now),
  };
}
