/** The few git settings of the user's that matter inside. */
import { homedir } from "node:os";
import { basename, join, resolve } from "node:path";
import { fields } from "../../../bytes.ts";
import type { GuestSetup } from "../../../policy/ports.ts";
import { readable } from "../files.ts";
import { realOf } from "../start/places.ts";
import { gitCommand, type HostCommand } from "./program.ts";

/** Without these, commits inside would have no author, or files would look changed. */
const CARRIED = [
  "user.name",
  "user.email",
  "init.defaultbranch",
  "core.autocrlf",
  "core.eol",
  "pull.rebase",
  "filter.lfs.clean",
  "filter.lfs.smudge",
  "filter.lfs.process",
];

export interface GitSettings {
  setup: GuestSetup;
  /** The user's own ignore file. */
  excludes: string;
  /** Files that the host's git reads settings or hooks from. */
  sources: string[];
}

/** The command whose output `readGitSettings` takes. */
export function listGitSettings(workspace: string): HostCommand {
  const { GIT_DIR, GIT_WORK_TREE, ...env } = process.env;
  // Listing runs nothing. Without `safe.directory`, git would pass over the hooks' path in another user's repository.
  const args = ["-c", "safe.directory=*", "-C", workspace, "config", "--list", "--show-origin", "-z"];
  return gitCommand(args, { workspace, env });
}

/** A `hosted` workspace is not this user's: it gets none of their settings, and git does not read its own. */
export function readGitSettings(listed: Buffer, top: string, hosted: boolean): GitSettings {
  const env: NodeJS.ProcessEnv = hosted ? { XDG_CONFIG_HOME: "/dev/null" } : process.env;
  const values = new Map<string, string>();
  const sources = new Set<string>();
  const expand = (path: string, from = top) => realOf(resolve(from, path.replace(/^~(?=\/)/, homedir())));
  let origin = top;
  for (const [n, field] of fields(listed).entries()) {
    if (n % 2 === 0) {
      origin = resolve(top, field.replace(/^file:/, ""));
      continue;
    }
    const [key = "", ...lines] = field.split("\n");
    const value = lines.join("\n");
    values.set(key, value);
    if (value && /^include(if\..*)?\.path$/.test(key)) sources.add(expand(value, join(origin, "..")));
    if (value && /^core\.(hookspath|fsmonitor)$/.test(key)) sources.add(expand(value));
  }
  if (env.GIT_AUTHOR_NAME) values.set("user.name", env.GIT_AUTHOR_NAME);
  if (env.GIT_AUTHOR_EMAIL) values.set("user.email", env.GIT_AUTHOR_EMAIL);

  const usual = join(env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git/ignore");
  const excludes = expand(values.get("core.excludesfile") || usual);
  const files: GuestSetup["files"] = {};
  // Packing inside would copy the whole object store into the run's layer.
  let config = "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";
  // Everything inside is the workload's, whichever owner it shows.
  config += "[safe]\n\tdirectory = *\n";
  for (const key of CARRIED) {
    const [, section, subsection, name] = /^(\w+)\.(?:(\w+)\.)?(\w+)$/.exec(key) ?? [];
    const value = values.get(key)?.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
    if (value) config += `[${section}${subsection ? ` "${subsection}"` : ""}]\n\t${name} = "${value}"\n`;
  }
  // A repository's own settings may name any file of the host's as its ignore file.
  const rules =
    excludes === expand(usual) || /ignore|exclude/i.test(basename(excludes)) ? readable(excludes) : undefined;
  if (rules) {
    files["/etc/gitignore"] = rules;
    config += "[core]\n\texcludesFile = /etc/gitignore\n";
  }
  files["/etc/gitconfig"] = config;
  return { setup: { env: {}, files }, excludes, sources: [...sources] };
}
