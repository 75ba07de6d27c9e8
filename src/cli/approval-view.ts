/** A held action for a terminal. All that the workload chose is escaped, and stands behind a bar that it cannot leave. */
import type { Approval } from "../authorization/approvals/types.ts";
import { formatDuration } from "../policy/units.ts";
import { printable } from "../text.ts";

const MOST = { lines: 20, characters: 1500 };

/** Whether it can be shown uncut in a list or a prompt. */
export const fits = ({ shown }: Approval) => Object.values(shown).every((text) => abridged(text) === text);

const abridged = (text: string) => text.slice(0, MOST.characters).split("\n").slice(0, MOST.lines).join("\n");

export function formatApproval(approval: Approval, { whole = false } = {}): string[] {
  const { id, run, agent, target, reason, shown, expires } = approval;
  const left = formatDuration(Math.max(1000, Math.round((Date.parse(expires) - Date.now()) / 1000) * 1000));
  const lines = [`${id}  ${target}`, `  run ${run}, agent ${agent}; denied in ${left}`, `  held because: ${reason}`];
  for (const [label, text] of Object.entries(shown)) {
    const kept = whole ? text : abridged(text);
    lines.push(`  ${label}:`);
    for (const line of kept.split("\n")) lines.push(`  | ${line}`);
    if (kept !== text)
      lines.push(`  CUT: ${text.length - kept.length} more characters. See all: cofferdam approvals ${id}`);
  }
  return lines.map(printable);
}
