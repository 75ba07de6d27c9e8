/** Commands that are only roughly shell: those of documentation, and of other shells. */
import { parse } from "unbash";
import { newWorkload, type Place } from "../../model.ts";
import { STARTS_CONTAINER } from "./mentions.ts";
import type { Shell } from "./script.ts";

/** How many further lines an open quote or bracket may take. */
const MOST_LINES = 40;
const ASSIGNS = /^\s*(\$ )?(export )?\w+\+?=/;

/** Prompts, `<placeholders>`, and the ways in which Windows writes variables, paths and continued lines. */
function asShell(line: string): string {
  const plain = line
    .trimEnd()
    .replace(/^\s*(PS [^>]{0,200}>|[A-Z]:\\[^>]{0,200}>|>+ |\$ )/, "")
    .replace(/ [`^]$| \\ {1,80}#.*/, " \\")
    .replace(/\$\{?env:(\w+)\}?|%(\w\w+)%/gi, (_, one, other) => `\${${/^cd$/i.test(other) ? "PWD" : (one ?? other)}}`)
    .replace(/\$\{?pwd\b\}?/g, "$PWD")
    .replace(
      /<([a-z][\w ./:-]{0,60})>|\{\{ ?([\w.]{1,60}) ?\}\}/gi,
      (_, one, other) => `\${${(one ?? other).replace(/\W/g, "_")}}`,
    );
  return /\b[A-Z]:\\|\}\\[\w.]/.test(plain) ? plain.replace(/\\(?=.)/g, "/") : plain;
}

/** Each command is parsed by itself, so that the prose or output around it cannot swallow it. */
export function readLines(shell: Shell, written: string[], start: Place): void {
  const lines = written.map(asShell);
  for (let index = 0; index < lines.length; index++) {
    const at = { file: start.file, line: start.line + index };
    const first = index;
    // An example may explain its flags in comments between them.
    while (lines[index]?.endsWith("\\")) if (/^\s*#/.test(lines[++index] ?? "")) lines[index] = "\\";
    const textTo = (last: number) => lines.slice(first, last + 1).join("\n");
    const starts = STARTS_CONTAINER.test(textTo(index));
    if (!starts && !ASSIGNS.test(textTo(first))) continue;
    let last = index;
    const isBroken = () => parse(shell.engine.budget.spendText(textTo(last), at)).errors?.length;
    while (last < Math.min(lines.length, index + MOST_LINES) && isBroken()) last++;
    if (last < Math.min(lines.length, index + MOST_LINES)) index = last;
    const count = shell.workloads.length;
    if (shell.read(textTo(index), at) && starts && !/^\s*#/.test(textTo(first))) {
      if (shell.workloads.length === count)
        shell.workloads.push({ ...newWorkload("container", "docker", at), fragment: true });
      shell.workloads
        .at(-1)
        ?.unknowns.push({ what: "The rest of this command is unknown: it is not valid shell", severity: "medium", at });
    }
  }
}
