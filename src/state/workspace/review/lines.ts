/** Line differences and the three-way merge. Text is one character for each byte, so any encoding survives. */
import { diffArrays } from "diff";

/** The search is quadratic in this. Past it, the differing middle counts as one replacement. */
const LONGEST_SEARCH = 2000;

/** Lines `start` up to `end` of the old text become `lines`. */
export interface Edit {
  start: number;
  end: number;
  lines: string[];
}

export const isBinary = (data: Buffer) => data.includes(0);

/** Each line keeps its newline. */
export const linesOf = (data: Buffer): string[] => data.toString("latin1").match(/[^\n]*\n|[^\n]+/g) ?? [];

export function findEdits(before: string[], after: string[]): Edit[] {
  const shortest = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shortest && before[head] === after[head]) head++;
  while (head + tail < shortest && before.at(-1 - tail) === after.at(-1 - tail)) tail++;

  // A line that only one side has can match nothing, and leaving those out makes most large rewrites cheap.
  const candidates = (own: string[], other: string[]) => {
    const known = new Set(other.slice(head, other.length - tail));
    const middle = own.slice(head, own.length - tail);
    return middle.flatMap((line, n) => (known.has(line) ? [head + n] : []));
  };
  const [left, right] = [candidates(before, after), candidates(after, before)];
  const options = { maxEditLength: LONGEST_SEARCH };
  const parts =
    diffArrays(
      left.map((n) => before[n]),
      right.map((n) => after[n]),
      options,
    ) ?? [];

  const edits: Edit[] = [];
  let [start, from, l, r] = [head, head, 0, 0];
  const match = (end = 0, to = 0) => {
    if (end > start || to > from) edits.push({ start, end, lines: after.slice(from, to) });
    [start, from] = [end + 1, to + 1];
  };
  for (const { added, removed, count } of parts) {
    if (added) r += count;
    else if (removed) l += count;
    else for (let n = 0; n < count; n++) match(left[l++], right[r++]);
  }
  match(before.length - tail, after.length - tail);
  return edits;
}

/** Whether `edit` inserts all that `other` does, at the same place. */
function includes(edit: Edit | undefined, other: Edit): boolean {
  if (edit?.start !== other.start || edit.end !== other.end) return false;
  const [whole, part] = [`\n${edit.lines.join("")}`, `\n${other.lines.join("")}`];
  return whole === part || (edit.start === edit.end && part.endsWith("\n") && whole.includes(part));
}

/**
 * Undefined where the two sides changed the same or neighbouring lines differently, as in git. But a sandbox can see
 * lines that the host added during the run, so adding more around those is no conflict.
 */
export function merge(base: Buffer, host: Buffer, sandbox: Buffer): Buffer | undefined {
  if ([base, host, sandbox].some(isBinary)) return undefined;
  const lines = linesOf(base);
  const theirs = new Map(findEdits(lines, linesOf(sandbox)).map((edit) => [edit.start, edit]));
  const ours = findEdits(lines, linesOf(host)).filter((edit) => !includes(theirs.get(edit.start), edit));
  const edits = [...ours, ...theirs.values()].sort((a, b) => a.start - b.start);
  let text = "";
  let last: Edit | undefined;
  for (const edit of edits) {
    if (last && edit.start <= last.end) return undefined;
    text += lines.slice(last?.end ?? 0, edit.start).join("") + edit.lines.join("");
    last = edit;
  }
  return Buffer.from(text + lines.slice(last?.end ?? 0).join(""), "latin1");
}
