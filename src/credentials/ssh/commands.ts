/** Decides, purely, what an SSH key may be used for. */
import type { Credential } from "../../policy/credentials/index.ts";
import { pathSurelyMatches } from "../../policy/egress/path.ts";
import type { Refusal } from "../../policy/ports.ts";
import { printable } from "../../text.ts";

/** The server gives this line to a shell, so the path holds nothing that any shell reads within single quotes. */
const GIT_COMMAND =
  /^git[- ](upload-pack|receive-pack|upload-archive) '([\p{L}\p{N}_/~][\p{L}\p{M}\p{N}_ .~/@+=,-]{0,1024})'$/u;

/** What the workload asks of a server. Without `command`, a shell or a subsystem. */
export interface SshRequest {
  user: string;
  command?: string;
}

export interface Permit {
  command: string;
  /** What the log says of it. An arbitrary command may hold anything, so it is left out. */
  details: { service?: string; repository?: string };
}

/** Forges take `acme/app`, `/acme/app.git` and `acme/app.git/` for one repository. */
function repositoryOf(path: string): string {
  return path.replace(/^\/|(?:\.git)?\/?$/g, "");
}

export function judgeSsh(name: string, credential: Credential, { user, command }: SshRequest): Permit | Refusal {
  const { commands, repositories, push } = credential.ssh ?? {};
  const deny = (problem: string, key: string) => ({
    refused: `${name} ${problem}`,
    fix: `Ask the operator to change credentials.${name}.${key} in the policy`,
  });
  const owner = credential.user ?? "git";
  if (user !== owner) return deny(`logs in as ${owner} only, not as ${printable(user.slice(0, 64))}`, "user");
  if (command === undefined) return { refused: `${name} opens no shell and no subsystem`, fix: "Give ssh a command" };
  const [, service, path] = GIT_COMMAND.exec(command) ?? [];
  const repository = repositoryOf(path ?? "");
  if (commands === "any") return { command, details: path ? { service, repository } : {} };
  if (command.startsWith("git-lfs-")) {
    return {
      refused: `${name} does not serve Git LFS, which would bring a real token inside`,
      fix: "Use LFS over HTTPS",
    };
  }
  if (!path || repository.split("/").includes(".."))
    return deny("runs only git's own commands, on plain paths", "ssh.commands");
  if (repositories && !repositories.some((pattern) => pathSurelyMatches(repositoryOf(pattern), repository))) {
    return deny(`is not bound to the repository ${repository}`, "ssh.repositories");
  }
  if (service === "receive-pack" && push === false) return deny("may fetch but not push", "ssh.push");
  return { command: `git-${service} '${path}'`, details: { service, repository } };
}
