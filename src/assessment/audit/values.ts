/**
 * Stand-ins for what a variable holds. They travel through splitting and joining as text does, and hold no separator.
 * A variable is never looked up in our own environment: the result would depend on who runs the audit.
 */

const STAND_IN = /[\ue000\ue002]([\w.@*…-]*)\ue001/g;

const tidy = (name: string) => name.slice(0, 64).replace(/[^\w.@*…-]/g, "_");

/** For a variable that no audited file sets. */
export const unknown = (name: string) => `\ue000${tidy(name)}\ue001`;

/** For a variable whose value is a secret, so that the value goes no further. */
export const concealed = (name: string) => `\ue002${tidy(name)}\ue001`;

export const hasUnknown = (text: string) => text.includes("\ue000");
export const hasConcealed = (text: string) => text.includes("\ue002");
export const startsUnknown = (text: string) => /^[\ue000\ue002]/.test(text);
export const withoutStandIns = (text: string) => text.replace(STAND_IN, "");
export const shown = (text: string) => text.replace(STAND_IN, (_, name) => `\${${name}}`);

/** The stand-ins alone, which are safe to print where the text around them may not be. */
export const unknownsIn = (text: string) => [...new Set(text.match(STAND_IN))].slice(0, 5).join(" and ");

/** What these mean on any machine. */
const CONVENTIONAL = new Map([
  ...["PWD", "CURDIR", "GITHUB_WORKSPACE", "CI_PROJECT_DIR", "WORKSPACE"].map((name) => [name, "."] as const),
  ...["HOME", "USERPROFILE"].map((name) => [name, "~"] as const),
  ...["TMPDIR", "RUNNER_TEMP"].map((name) => [name, "/tmp"] as const),
  ["XDG_RUNTIME_DIR", "/run/user/UID"],
  ["XDG_CONFIG_HOME", "~/.config"],
  ["XDG_CACHE_HOME", "~/.cache"],
  ["XDG_DATA_HOME", "~/.local/share"],
  ["SSH_AUTH_SOCK", "/run/user/UID/ssh-agent.sock"],
]);

export const conventional = (name: string) => CONVENTIONAL.get(name);

/** Fills in the `${…}` of editors and MCP clients: `${localEnv:HOME}`, `${workspaceFolder}`, `${NAME:-default}`. */
export function editorVariables(text: string): string {
  return text
    .replace(/\$\{([^${}]{1,200})\}/g, (_, inner: string) => {
      if (/^(localW|w)orkspace(Folder|Root)$/.test(inner)) return ".";
      if (inner === "userHome") return "~";
      // Each of these is a plain name.
      if (/^(devcontainerId|\w+Basename)$/.test(inner)) return inner;
      const [, name = inner, fallback] = /^(?:(?:localEnv|env|input):)?([\w-]+)(?::-?(.*))?$/.exec(inner) ?? [];
      return conventional(name) ?? (fallback || unknown(name));
    })
    .replace(/(^|=)~~/, "$1~");
}

/** Marks what a template engine or `envsubst` has yet to fill in. */
export function templateVariables(text: string): string {
  return text.replace(/\{\{[^{}]*\}\}|\$\{[^${}]*\}|\$\(\w+\)|\$\w+/g, (found) =>
    unknown(/\w[\w.]*/.exec(found)?.[0] ?? "…"),
  );
}
