/** A radius beside an earlier one. */
import { readFileSync, statSync } from "node:fs";
import { CofferdamError } from "../../errors.ts";
import { printable } from "../../text.ts";
import { radiusOfPolicy } from "./index.ts";
import { inspectFile, inspectText } from "./load.ts";
import type { CaseId, Radius, Reach, StartedBy } from "./types.ts";

const LARGEST_BASELINE = 16 * 1024 ** 2;

export interface Comparison {
  /** The baseline's radius. */
  score: number;
  /** Whether the number has risen. */
  grew: boolean;
  added: (Reach & { case: CaseId })[];
  removed: (Reach & { case: CaseId })[];
}

/** Undefined for a file that is not the output of `radius --json`. */
function savedRadius(file: string, text: string): Radius | undefined {
  let saved: Partial<Radius> | null;
  try {
    saved = JSON.parse(text);
  } catch {
    return undefined;
  }
  if (saved?.score === undefined) return undefined;
  const hasCases = Array.isArray(saved.cases) && saved.cases.every((one) => Array.isArray(one?.reach));
  if (saved.version === 1 && typeof saved.score === "number" && hasCases) return saved as Radius;
  throw new CofferdamError("policy", `${printable(file)} is no radius of this release`, {
    fix: "Save it again: cofferdam radius --json",
  });
}

/** `reference` is a run, a policy, or saved `--json`. */
export async function baselineOf(
  reference: string,
  startedBy: StartedBy,
  ofRun: (run: string) => Promise<Radius>,
): Promise<Radius> {
  const status = statSync(reference, { throwIfNoEntry: false });
  if (!status?.isFile() && /^(?:last|[\da-f]+)$/i.test(reference)) return ofRun(reference);
  // A pipe, as from `git show`, can be read only once.
  const isReadable = status && (status.isFIFO() || (status.isFile() && status.size <= LARGEST_BASELINE));
  const text = isReadable ? new TextDecoder().decode(readFileSync(reference)) : "";
  const policy = () => (status?.isFIFO() ? inspectText(reference, text) : inspectFile(reference));
  return savedRadius(reference, text) ?? radiusOfPolicy(await policy(), { startedBy });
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
