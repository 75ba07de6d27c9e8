/** The name that a wrapped server goes by when it is given none. */
import { NAME } from "../policy/fields.ts";

const LAUNCHER =
  /^(?:env|node|nodejs|npx|npm|pnpm|pnpx|yarn|bun|bunx|deno|tsx|uv|uvx|pipx|python[\d.]*|go|java|ruby|(?:ba)?sh|run|exec|dlx|tool|x)$/;
/** Launchers' flags whose value is not the server. */
const TAKES_VALUE = /^(?:-[pr]|--(?:package|from|with|python|directory|project|registry|require|import|env-file))$/;
const GENERIC = /^(?:\.*|index|main|__main__|server|cli|app|dist|build|out|bin|\.bin|lib|src)$/;

/** The package, module or script that the command starts. Undefined where that cannot be told. */
export function serverNameOf(command: readonly string[]): string | undefined {
  const word = command.find(
    (candidate, index) =>
      !/^-|^\w+=/.test(candidate) &&
      !LAUNCHER.test(candidate.split("/").at(-1) ?? "") &&
      !TAKES_VALUE.test(command[index - 1] ?? ""),
  );
  const parts = (word ?? "")
    .replace(/(?<=[^/])(?:@|==)[^/]*$/, "")
    .replace(/\.(?:[cm]?[jt]s|py|rb|sh|jar)$/, "")
    .split("/");
  const at = parts.findLastIndex((part) => !GENERIC.test(part));
  // Many a scope has a package that is called just this.
  const isBare = /^(?:mcp|mcp-server)$/.test(parts[at] ?? "") && parts[at - 1]?.startsWith("@");
  const name = (isBare ? `${parts[at - 1]}-${parts[at]}` : (parts[at] ?? word?.match(/\w+/)?.[0]))?.replace(/^@/, "");
  return name && NAME.test(name) ? name : undefined;
}
