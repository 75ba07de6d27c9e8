import { formatDuration } from "../policy/units.ts";
import type { Receipt } from "../sandbox/types.ts";
import { printable, shellWord } from "../text.ts";
import { alertLines } from "./alert.ts";
import { count, some } from "./output.ts";

const MOST_SHOWN = 5;

export const tierName = ({ isolation, emulated }: Pick<Receipt, "isolation" | "emulated">) =>
  emulated ? `${isolation} (emulated)` : isolation;

function refusals({ id, refused }: Receipt): string[] {
  const others = refused.filter(({ type, target }) => type !== "limit" || target === "pids");
  const lines = others.slice(0, MOST_SHOWN).map(({ target, reason, rule, program, count: n }) => {
    const times = n > 1 ? ` (${n} times)` : "";
    return `${target}${program ? ` by ${program}` : ""}${times}: ${reason}${rule ? `. To allow it: --allow ${shellWord(rule)}` : ""}`;
  });
  return others.length > MOST_SHOWN ? [...lines, `and ${others.length - MOST_SHOWN} more: cofferdam log ${id}`] : lines;
}

function changed({ id, changes }: Receipt, applies?: boolean): string[] {
  if (changes.length === 0) return ["nothing"];
  const files = changes.filter(({ git, leftOut }) => !git && leftOut !== "ignored").map(({ path }) => path);
  const ignored = changes.filter(({ leftOut }) => leftOut === "ignored").length;
  const parts = [
    files.length > 0 && `${count(files.length, "file")}: ${some(files, MOST_SHOWN)}`,
    ignored > 0 && `${ignored} that git ignores`,
    changes.some(({ git }) => git) && "git's own data",
  ];
  return [
    parts.filter(Boolean).join("; "),
    ...(applies ? [] : [`See them: cofferdam diff ${id}   Apply them: cofferdam apply ${id}`]),
  ];
}

/** A few lines for a person. Much of it comes from the sandbox, so all of it is made printable. */
export function formatReceipt(receipt: Receipt, { applies }: { applies?: boolean } = {}): string {
  const { id, exitCode, duration, detail, limits, reached, hidden, warnings } = receipt;
  const watched = (["memory", "cpus"] as const).filter((name) => limits[name] === "watchdog");
  const rows: Record<string, string[]> = {
    ended: detail?.split("\n").map((line) => line.trim()) ?? [],
    tripwire: alertLines(receipt),
    reached: reached.length > 0 ? [some(reached, MOST_SHOWN)] : [],
    refused: refusals(receipt),
    failed: receipt.unreachable.slice(0, MOST_SHOWN).map(({ target, reason }) => `${target}: ${reason}`),
    hidden: hidden.length > 0 ? [some(hidden, MOST_SHOWN)] : [],
    limits: watched.length > 0 ? [`${watched.join(" and ")} held by a watchdog, as no cgroup is writable`] : [],
    log: [
      ...(receipt.unrecorded.length > 0 ? [`does not show: ${receipt.unrecorded.join(", ")}`] : []),
      ...(receipt.witness ? ["programs, system calls and files are as the guest reports them"] : []),
    ],
    note: warnings.flatMap((warning) => warning.split("\n").map((line) => line.trim())),
    changed: changed(receipt, applies),
  };
  return [
    `cofferdam: run ${id} on ${tierName(receipt)}, exit ${exitCode} after ${formatDuration(duration)}`,
    ...Object.entries(rows).flatMap(([label, lines]) =>
      lines.map((line, index) => `  ${(index ? "" : label).padEnd(9)}${printable(line)}`),
    ),
  ].join("\n");
}
