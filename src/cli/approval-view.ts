/** A held action for a terminal. What the workload chose is escaped, and stands behind a bar that it cannot leave. */
import type { Approval } from "../authorization/approvals/types.ts";
import { describeEvent } from "../evidence/chain.ts";
import type { RunEvent } from "../evidence/events.ts";
import { formatDuration } from "../policy/units.ts";
import { inert } from "../text.ts";

/** In rows: of each labelled part, of all of them, and of the chain. */
const MOST = { part: 20, parts: 40, chain: 8 };
const BAR = "  | ";

/** A line that the terminal wrapped by itself would go on in the first column, where it could pass for ours. */
function wrap(line: string, first: string, columns: number): string[] {
  const rows: string[] = [];
  let row = first;
  let width = first.length;
  for (const character of inert(line)) {
    const needed = character > "\u04ff" ? 2 : 1;
    if (width + needed > columns) {
      rows.push(row);
      row = "  + ";
      width = row.length;
    }
    row += character;
    width += needed;
  }
  return [...rows, row];
}

function chainLines(chain: RunEvent[], whole: boolean): string[] {
  const events = chain.slice(0, -1);
  const left = whole ? 0 : Math.max(0, events.length - MOST.chain);
  const lines = events.slice(left).map((event) => `#${event.seq} ${describeEvent(event)}`);
  return left > 0 ? [`(${left} earlier events)`, ...lines] : lines;
}

/** `cut` says that not all of what will happen is in `lines`. */
export function formatApproval(
  approval: Approval,
  { whole = false, columns = Infinity, chain = [] as RunEvent[] } = {},
): { lines: string[]; cut: boolean } {
  const { id, run, agent, target, reason, shown, expires } = approval;
  const rows = (text: string, first = BAR) => wrap(text, first, columns);
  const seconds = Math.max(1, Math.round((Date.parse(expires) - Date.now()) / 1000));
  let lines = [
    `${id}: run ${run}, agent ${agent}`,
    ...rows(target, "  action: "),
    ...rows(reason, "  held because: "),
    "  what led to it:",
    ...chainLines(chain, whole).flatMap((line) => rows(line)),
  ];
  let room = whole ? Infinity : MOST.parts;
  let cut = false;
  for (const [label, text] of Object.entries(shown)) {
    const all = text.split("\n").flatMap((line) => wrap(line, BAR, whole ? columns : Math.min(columns, 200)));
    const kept = all.slice(0, whole ? Infinity : Math.max(0, Math.min(room, MOST.part)));
    if (room > 0) lines = lines.concat(rows(`${label}:`, "  "), kept);
    if (room > 0 && kept.length < all.length) lines.push(`  CUT: ${all.length - kept.length} more lines`);
    cut ||= kept.length < all.length;
    room -= kept.length + 1;
  }
  if (cut) lines.push(`  NOT ALL IS SHOWN. See it whole: cofferdam approvals ${id}`);
  lines.push(`  With no answer, it is denied in ${formatDuration(seconds * 1000)}.`);
  return { lines, cut };
}
