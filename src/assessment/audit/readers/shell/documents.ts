/** Commands in files that are not shell throughout: Markdown and Makefiles. */

import type { Place } from "../../model.ts";
import { parseJson } from "../../syntax/json.ts";
import { readCommands } from "../commands.ts";
import { readLines } from "./lines.ts";
import { STARTS_CONTAINER } from "./mentions.ts";
import type { Shell } from "./script.ts";

function readBlock(shell: Shell, language: string, lines: string[], start: Place): void {
  if (/^json/.test(language) || (!language && lines[0]?.trim() === "{")) {
    const text = lines.join("\n");
    // An example is often a few keys with no braces around them, or has gaps that no parser takes.
    for (const example of /"command"/.test(text) ? [text, `{${text}}`] : []) {
      try {
        for (const document of parseJson(example, start.file, start.line).documents) readCommands(document, shell);
        return;
      } catch {}
    }
    return;
  }
  // In a transcript, # is root's prompt.
  const isTranscript = /^(console|shell-?session|terminal)$/.test(language);
  readLines(shell, isTranscript ? lines.map((line) => line.replace(/^\s*# (?=sudo|docker|podman)/, "")) : lines, start);
}

export function readMarkdown(shell: Shell, text: string, file: string): void {
  const lines = text.split("\n").map((line) => line.replace(/^ {0,3}(> ?)+/, ""));
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index] ?? "";
    const at = { file, line: index + 1 };
    const [, fence, language = ""] =
      /^\s*(?:[-*] |\d+\. )?(`{3,}|~{3,})\s*([\w-]*)[^`]*$/.exec(line.slice(0, 300)) ?? [];
    const first = index;
    if (fence) {
      do index++;
      while (index < lines.length && !lines[index]?.trim().startsWith(fence));
      readBlock(shell, language.toLowerCase(), lines.slice(first + 1, index), { file, line: first + 2 });
    } else if (
      /^((\t| {4})\s*|\$ )(\$ )?(sudo |docker |podman |nerdctl |\w+=)|^(sudo )?(docker|podman) (run|create) -/.test(
        line,
      )
    ) {
      while (/[\\^]$| `$| \\ {1,80}#|^\s*#/.test(lines[index]?.trimEnd() ?? "")) index++;
      readLines(shell, lines.slice(first, index + 1), at);
    } else {
      // Prose names a flag, as in "never `docker run --privileged`". Only a command with an image is one to run.
      for (const [, code = ""] of line.matchAll(/`([^`]+)`/g)) {
        const count = shell.workloads.length;
        if (STARTS_CONTAINER.test(code)) readLines(shell, [code], at);
        shell.workloads.push(...shell.workloads.splice(count).filter(({ name }) => name !== "container"));
      }
    }
  }
}

const MAKE_VARIABLE = /^(?!\t)([^\s:=#][^\n:=#]{0,200}:(?![:=]))? *(?:export +|override +)?(\w+)[ \t]*([:?+]*)=(.*)$/s;

/** Make's variables become the shell's, and are set before any recipe runs. */
export function readMakefile(shell: Shell, text: string, file: string): void {
  const lines = text
    .replace(/\$\$|\$\(shell |\$\((\w+)\)/g, (found, name) => (name ? `\${${name}}` : found === "$$" ? "$" : "$("))
    .split("\n");
  const deferred: [string, Place][] = [];
  let conditions = 0;
  for (let index = 0; index < lines.length; index++) {
    const first = index;
    while (lines[index]?.endsWith("\\")) index++;
    const line = lines.slice(first, index + 1).join("\n");
    if (/^ *(if|endif)/.test(line)) conditions += /^ *if/.test(line) ? 1 : -1;
    const [, target, name, sign, value = ""] = MAKE_VARIABLE.exec(line) ?? [];
    if (!name) continue;
    const at = { file, line: first + 1 };
    const assignment = `${name}${sign === "+" ? '+=" ' : '="'}${value.replace(/#.*|["']/g, "").trim()}"`;
    shell.read(conditions > 0 || target || sign === "?" ? `: && ${assignment}` : assignment, at);
    if ((sign === "" || sign === "?") && value.includes("$")) deferred.push([`: && ${assignment}`, at]);
    lines.fill("", first, index + 1);
  }
  // Make fills these in where they are used, and so with what later lines have set.
  for (const [assignment, at] of deferred) shell.read(assignment, at);
  readLines(
    shell,
    lines.map((line) => line.replace(/^\t[@+-]+/, "\t")),
    { file, line: 1 },
  );
}
