/** What a policy grants, as plain JSON with no secret in it. `run.start` records it, so a run's radius can be told later. */
import type { ShortRule } from "./authorization/index.ts";
import { type Credential, postgresOf } from "./credentials/index.ts";
import type { EgressRule, HostRule, TcpRule } from "./egress/index.ts";
import type { Policy } from "./types.ts";

export interface GrantedCredential {
  name: string;
  /** `env:NAME`, `file:PATH`, `command:PROGRAM`, `identity` or `ssh-agent`. */
  from: string;
  kind: "static" | "identity" | "login" | "ssh" | NonNullable<Credential["mint"]>["type"];
  hosts: (HostRule | TcpRule)[];
  /** What narrows it at its hosts, such as a role or repositories. */
  scope: string[];
  /** `read` where it is known to change nothing, `gated` where each statement is judged, and `shell` where it runs any command. */
  power: "read" | "gated" | "write" | "shell";
}

export interface Granted extends Pick<Policy, "profile" | "isolation" | "tenant" | "agent" | "workspace" | "mounts"> {
  version: 1;
  emulated: boolean;
  image?: string;
  home?: string;
  /** The names of plain variables that look like secrets. */
  secretVariables: string[];
  publish: number[];
  allow: EgressRule[];
  ask: (HostRule | TcpRule)[];
  deny: (HostRule | TcpRule)[];
  pin: Record<string, string>;
  /** In bytes. */
  sendBudget?: number;
  credentials: GrantedCredential[];
  /** Rules that let a tool, a statement or a push through unasked. */
  unasked: ShortRule[];
  protectedBranches: string[];
  cedar: string[];
  /** In milliseconds, or null for none. */
  timeout: number | null;
}

const SECRET_NAME = /(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|DSN)(?:_|$)|PGPASSWORD/i;
const HOUR = 3_600_000;

function narrowing(credential: Credential): Pick<GrantedCredential, "scope" | "power"> {
  const { mint, ssh, user } = credential;
  const postgres = postgresOf(credential);
  if (postgres) {
    const role = mint?.type === "vault" ? mint.path : (user ?? "its role");
    return { scope: [`SQL as ${role}, in ${postgres.database ?? "any database"}`], power: "gated" };
  }
  if (ssh) {
    const power = ssh.commands === "any" ? "shell" : ssh.push === false ? "read" : "write";
    const verb = { shell: "any command", read: "git fetch", write: "git fetch and push" }[power];
    return { scope: [`${verb} as ${user ?? "git"}`, ...(ssh.repositories ?? [])], power };
  }
  if (mint?.type === "github") {
    const permissions = Object.entries(mint.permissions);
    const scope = [...mint.repositories, ...permissions.map(([name, level]) => `${name}: ${level}`)];
    return { scope, power: permissions.every(([, level]) => level === "read") ? "read" : "write" };
  }
  if (mint?.type === "aws") return { scope: [`${mint.role}, under a session policy`], power: "write" };
  return { scope: mint?.type === "vault" ? [mint.path] : (mint?.scopes ?? []), power: "write" };
}

function grantedCredential([name, credential]: [string, Credential]): GrantedCredential {
  const { from, hosts, mint, login, ssh } = credential;
  const kind = mint?.type ?? (ssh ? "ssh" : login ? "login" : from === "identity" ? from : "static");
  // A command's arguments may hold a secret of their own.
  const source = typeof from === "string" ? from : `command:${from.command[0]}`;
  return { name, from: source, kind, hosts, ...narrowing(credential) };
}

export function grantedBy(policy: Policy): Granted {
  const { profile, isolation, tenant, agent, workspace, mounts, image, home, egress, authorization } = policy;
  const { allow, ask, deny, pin } = egress;
  const { timeout = HOUR } = policy.limits;
  const isSecret = ([name, value]: [string, string]) => SECRET_NAME.test(name) || /:\/\/[^/:@]*:[^/@]+@/.test(value);
  return {
    ...{ version: 1, profile, isolation, tenant, agent, workspace, mounts, image, home, allow, ask, deny, pin },
    emulated: isolation === "microvm" && policy.emulation,
    secretVariables: Object.entries(policy.env).flatMap((variable) => (isSecret(variable) ? [variable[0]] : [])),
    publish: policy.publish.map(({ sandbox }) => sandbox),
    sendBudget: egress.budget.sent,
    credentials: Object.entries(policy.credentials).map(grantedCredential),
    unasked: authorization.allow,
    protectedBranches: authorization.protectedBranches,
    cedar: authorization.cedar,
    timeout: timeout === Infinity ? null : timeout,
  };
}
