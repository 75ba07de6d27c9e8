/** What a file's name says of it. */
import { basename } from "node:path";

/** `unknown` has no extension, and is a script if it starts like one. */
export type Syntax = "yaml" | "json" | "toml" | "shell" | "markdown" | "make" | "lines" | "unknown";

const SYNTAXES: [RegExp, Syntax][] = [
  [/\.ya?ml(\.(tpl|tmpl|template|j2|gotmpl))?$/i, "yaml"],
  [/\.jsonc?$/i, "json"],
  [/\.toml$/i, "toml"],
  [/\.(sh|bash|ksh)$/i, "shell"],
  [/\.(md|mdx|markdown)$/i, "markdown"],
  [/^(GNU)?makefile$|\.mk$/i, "make"],
  [/^\.?justfile$|\.(zsh|fish|ps1|bat|cmd|service|rst|adoc)$/i, "lines"],
  [/^[^.]+$/, "unknown"],
];

export function syntaxOf(path: string): Syntax | undefined {
  const name = basename(path);
  return SYNTAXES.find(([pattern]) => pattern.test(name))?.[1];
}

export const isComposeName = (path: string) => /^((docker|podman)-)?compose([.-].+)?\.ya?ml$/i.test(basename(path));
export const isDevContainerName = (path: string) => /^\.?devcontainer\.jsonc?$/i.test(basename(path));
export const isPolicyName = (path: string) => /^cofferdam\.(ya?ml|json)$/.test(basename(path)) && !isWorkflow(path);
export const isWorkflow = (path: string) => /(^|\/)\.(github|gitea|forgejo)\/workflows\/[^/]+$/.test(path);
export const isGitLabName = (path: string) => /\.gitlab-ci\.ya?ml$/.test(path);
export const isKustomizationName = (path: string) => /^kustomization\.ya?ml$/.test(basename(path));
const isMcpName = (path: string) => /^(\.?mcp|mcp_config|claude_desktop_config)\.json$/.test(basename(path));

/** Such a file must be understood, whatever it holds. */
export const isOursByName = (path: string) =>
  !isWorkflow(path) && [isComposeName, isDevContainerName, isPolicyName, isMcpName].some((test) => test(path));
